"""The doubt that a model was not made for the noise that it is smoothed with."""

from collections.abc import Iterator

from rayprobe.common.doubts import Doubt
from rayprobe.results import robustness
from rayprobe.results.reading import Results

NOISE = "noise"
_RUINED_BELOW = 0.7  # Of the plain accuracy. A model that was trained with the noise keeps more.


def collapse(results: Results) -> Iterator[Doubt]:
    """Without labels, a classifier that has collapsed on to one class would look robust."""
    sigma = results.settings.smoothing
    inputs = robustness.attacked_population(results).counted
    if sigma is None or not len(inputs):
        return
    reference = inputs.label if results.has_labels else inputs.plain_prediction
    plain = (inputs.plain_prediction == reference).fillna(False).mean()
    smoothed = ((inputs.prediction == reference).fillna(False) & ~inputs.abstains).mean()
    if smoothed >= _RUINED_BELOW * plain:
        return
    text = f"the smoothed classifier agrees with the model on only {smoothed:.0%} of the inputs"
    if results.has_labels:
        text = f"its accuracy falls from {plain:.0%} to {smoothed:.0%} once it is smoothed"
    yield Doubt(
        NOISE,
        f"Noise of σ = {sigma:g} ruins this model: {text}.",
        "Use a smaller σ, or a model that was trained with that noise.",
        may_flatter=not results.has_labels,
    )
