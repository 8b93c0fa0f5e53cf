"""Readers of `--data`: pictures in folders, NumPy files and IDX files."""
