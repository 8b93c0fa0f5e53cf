"""Margins, crossings, the ladder and the nearest boundary, for batches of rays."""
