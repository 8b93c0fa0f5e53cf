"""Probes at the layers of a model, and the ladders that they give along a ray."""
