"""Run folders, the rows in them, and the statistics that follow from the rows."""
