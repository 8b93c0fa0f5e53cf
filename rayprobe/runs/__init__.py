"""A study: its plan, its independent chunks, where they run, their store and their statistics."""
