"""Options, defaults and the records of a run. Nothing here imports torch."""
