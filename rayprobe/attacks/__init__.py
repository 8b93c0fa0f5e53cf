"""Searches for the nearest boundary."""
