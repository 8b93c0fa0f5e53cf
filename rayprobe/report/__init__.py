"""A run or a comparison in words, figures and one HTML page."""
