"""Corruptions as curves c(x, s). A ray is the straight case, and they share its engine.

1. `corruption` is what a user or a plugin declares, and `corrupter` applies it in a model's units.
2. `batch` offers such curves as `Rays`, with ε as the distance from the unchanged strength.
3. `breaking_points` chooses which strengths to try, and `pieces` proves what is straight.
"""
