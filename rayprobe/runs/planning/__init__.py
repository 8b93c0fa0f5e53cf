"""Settles what a run is, before its work begins: inputs, threat, attacks, identity and record."""
