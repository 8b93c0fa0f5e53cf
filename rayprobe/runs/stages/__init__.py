"""The stages of a run. Each is a function from typed records to typed records.

    Stage          Takes                     Gives                       Leaves pending
    inputs         a chunk                   each input's class          its logits
    margins        inputs                    rays                        their vectors
    attacks        inputs, rays              attacks, witnesses          the way to each witness
    witness-rays   inputs, witnesses         rays, closer witnesses      the same two
    growth         inputs, rays              how far each tap moves
    layers         inputs, rays, witnesses   depths, ladders, and any
                                             earlier flips they meet
    certificates   all records so far        certified radii

`RunPlan.stages` says which of them a run has. A stage works on some inputs, and
depends on no others. It adds records and edits none, so what it found can be stored and shown
at once. `runs/pipeline.py` puts them in order.

`planes` is no such stage. It comes after them all, and chooses its rays from the whole run.
"""
