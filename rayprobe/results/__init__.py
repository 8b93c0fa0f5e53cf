"""The tables and statistics that follow from a run's records."""
