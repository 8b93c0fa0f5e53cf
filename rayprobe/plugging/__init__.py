"""What plugins implement, how they are found and configured, and how they are identified."""
