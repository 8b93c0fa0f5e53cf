"""Doubts that the model was given the right inputs, and answers them as a classifier would."""

import math
from collections.abc import Iterator

from rayprobe.common.doubts import Doubt
from rayprobe.common.wording import count, listed
from rayprobe.results import robustness
from rayprobe.results.reading import Results
from rayprobe.schema.shapes import is_picture

NO_LABELS = "The inputs have no labels, so the model's own class counts as correct."

_HARMLESS_SHARE_LEFT_OUT = 0.01  # So few move no figure by more than a point.
_LEAST_INPUTS_JUDGED = 10
_LOW_SHARE = 0.3  # An accuracy is very low within this share of the way from chance to perfect.
_NEAR_CHANCE = 0.05  # Over three times the chance.

_CAUSES_FOR_PICTURES = (
    "inverted polarity (dark on light, or light on dark); the wrong scale (0 to 255, or 0 to 1)"
)
_CAUSES_FOR_TABLES = "columns in another order than the model's; features in other units"


def no_labels(results: Results) -> Iterator[Doubt]:
    was_told = any(doubt.kind == "no-labels" for doubt in results.record.data.doubts)
    if len(results.inputs) and not results.has_labels and not was_told:
        remedy = "Give labels, or say that there are none with `--accept no-labels`."
        yield Doubt("no-labels", NO_LABELS, remedy)


def left_out(results: Results) -> Iterator[Doubt]:
    """The inputs that could not be used may be just those that the model is weak on."""
    population = robustness.population(results, results.inputs, for_attacks=False)
    if not population.left_out:
        return
    reasons = [f"{len(inputs):,} {reason}" for reason, inputs in population.left_out.items()]
    yield Doubt(
        "left-out",
        f"The figures leave out some of the {count(len(results.inputs), 'input')}: "
        f"{listed(reasons)}.",
        "Mend them, or say that the rest stand for all with `--accept left-out`.",
        may_flatter=population.number_left_out > _HARMLESS_SHARE_LEFT_OUT * len(results.inputs),
    )


def low_accuracy(results: Results) -> Iterator[Doubt]:
    """A model that is fed wrongly is not the one that was meant to be measured."""
    labelled = results.inputs[results.inputs.label.notna() & results.inputs.is_usable]
    n = len(labelled)
    is_right = labelled.correct
    if results.settings.smoothing is not None:  # Noise is no fault of how the model is fed.
        is_right = (labelled.plain_prediction == labelled.label).fillna(False)
    accuracy = float(is_right.mean()) if n else None
    wider = results.record.held_out
    if wider is not None and wider.n > n:
        n = wider.n
        accuracy = wider.accuracy
    chance = 1 / results.record.model.classes
    if accuracy is None or n < _LEAST_INPUTS_JUDGED:
        return
    if accuracy > chance + _LOW_SHARE * (1 - chance):
        return

    how = "near chance" if accuracy < 3 * chance + _NEAR_CHANCE else "very low"
    causes = _CAUSES_FOR_TABLES
    if is_picture(results.record.model.input_shape):
        causes = _CAUSES_FOR_PICTURES
    yield Doubt(
        "low-accuracy",
        f"Clean accuracy is {how}: {accuracy:.1%} of {n:,} inputs, where guessing gives "
        f"{chance:.1%}.",
        f"Likely causes: {causes}; normalisation missing or applied twice; labels numbered "
        "differently from the model's classes; unloaded weights. If the model is just that poor, "
        "say so with `--accept low-accuracy`.",
    )


def one_class(results: Results) -> Iterator[Doubt]:
    """A model that ignores its input cannot be flipped."""
    classified = results.inputs.dropna(subset="prediction")
    if classified.plain_prediction.nunique() > 1:
        return  # It is the noise of smoothing that has done that, which is a doubt of its own.
    if classified.prediction.nunique() != 1:
        return
    if classified.correct.all() and len(classified) < _LEAST_INPUTS_JUDGED:
        return
    has_flipped = (classified.flips_at < math.inf).any() or results.rays.new_class.notna().any()
    if classified.correct.all() and has_flipped:
        return  # The inputs are all of one class, and the model is seen to know another.
    name = results.class_name(int(classified.prediction.iloc[0]))
    if len(classified) > 1:
        yield Doubt(
            "one-class",
            f"The model gives the class “{name}” to all {len(classified):,} inputs, and one that "
            "always does so looks robust.",
            "Check its weights and its inputs' units. If that is right, say so with "
            "`--accept one-class`.",
        )
