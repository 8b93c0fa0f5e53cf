"""The run folder, and its migrations from earlier formats."""
