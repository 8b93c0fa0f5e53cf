"""Proofs of where the class changes along a ray.

A prover bounds the leading class's leads on a cell, which is a stretch of the ray. The march asks
for one cell after another, and `judgement` alone says what each establishes.

A proof is true if these are right:

- `judgement`, which decides, and `proof`, which keeps what was decided;
- `allowance`, which says how much rounding may have moved a lead;
- the bounds: `cells`, `bands`, `follower`, `window`, `polyline`, `local`, `patches` and
  `rectifying`, and `front` in where it lets them follow pieces;
- `march`, in starting each cell where the proof ends, and in judging it with its own slack;
- beneath them, `rays/geometry` and the graph with its rules;
- above them, `rays/measure`, which calls a margin proved if the proof has reached it.

`choice` and `steering` choose only provers, widths and precisions. A mistake there can make a proof
slow or leave it unfinished.
"""
