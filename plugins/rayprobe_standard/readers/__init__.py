"""Readers of `--data`: pictures, tables, and NumPy, IDX, CIFAR and Parquet files."""
