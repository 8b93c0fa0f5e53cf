"""Certified radii: within one, no change in any direction flips the class.

`certifier` is the interface, and holds every answer against the witnesses. One method is
`smoothing`, with `votes`. All else serves the other, `bounds`:

1. `lowering` rewrites a verified graph, once, as affine maps between layers of activations.
2. `relaxation` bounds every unit over one input's ball, layer by layer. A ReLU that cannot switch
   there is linear, and is folded away. Every other unit is held between two lines.
3. A gap between two logits is pulled back through those lines, to a linear function of the input
   that lies below it on the whole ball (Zhang et al. 2018). If its least value is above the
   allowance for rounding, that rival is out.
4. `core` tunes the lower lines, and `branch_and_bound` splits the ball by the sign of one ReLU
   after another (Wang et al. 2021), until every part is cleared or the work is spent.

The invariant: every bound holds for any choice of the tuned values. So they are sought in float32
by whatever works, and only the bound that they give in float64 is believed.
"""
