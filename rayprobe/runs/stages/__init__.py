"""The stages of a run. Each is a function from typed records to typed records.

    classify ─→ margins ─→ attacks ─→ rays through witnesses ─→ layers ─→ planes

A stage works on one chunk of inputs, and depends on no other chunk. It adds records and edits none,
so what it found can be stored and shown at once. `runs/pipeline.py` puts them in order.
"""
