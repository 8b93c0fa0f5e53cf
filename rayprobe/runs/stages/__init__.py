"""The stages of a run. Each is a function from typed records to typed records.

    Stage          Takes                     Gives                       Leaves pending
    inputs         a chunk                   each input's class
    margins        inputs                    rays                        their vectors
    attacks        all records so far        tries, witnesses, draws     the way to each witness
    witness-rays   inputs, witnesses         rays, closer witnesses      the same two
    growth         inputs, rays              how far each tap moves
    layers         inputs, rays, witnesses   depths, ladders, and any
                                             earlier flips they meet
    certificates   all records so far        certified radii

`RunPlan.steps` says which of them a run has. Attacks and certificates come again for each round
that is added to a run. A stage works on some inputs, and depends on no others. It adds records and
edits none, so what it found can be stored and shown at once. `runs/pipeline.py` puts them in order.

In a stress test, `curves` does the stage of margins. `model_checks`, `probes`, `planes` and
`frames` work on the run as a whole.
"""
