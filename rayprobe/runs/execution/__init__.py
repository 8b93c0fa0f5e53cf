"""Where and when a stage's work is done: chunks, waves, workers and the time allowed."""
