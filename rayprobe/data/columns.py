"""Puts a table's columns in the order that the model takes them, by their names."""

from collections.abc import Sequence
from dataclasses import replace

from rayprobe.common.errors import RayprobeError
from rayprobe.common.wording import listed
from rayprobe.plugging.interfaces import Data, Model, Split, digest

_NAMES_SHOWN = 30


def known_order(model: Model, data: Data, probe_data: Data | None) -> list[str]:
    """The model's own names, or else those of the split that it was trained on. It may be empty."""
    training = data.training
    if probe_data is not None:
        training = probe_data.training or probe_data.analysed
    candidates = (
        model.feature_names,
        getattr(model.module, "feature_names", None),
        getattr(model.module, "feature_names_in_", None),  # As in scikit-learn.
        None if training is None else training.feature_names,
    )
    return next(([str(name) for name in names] for names in candidates if names is not None), [])


def in_order(data: Data, names: Sequence[str]) -> Data:
    """Where nothing gives an order, a note says which is used."""
    own = data.analysed.feature_names
    if own and not names:
        shown = ", ".join(own[:_NAMES_SHOWN]) + (", …" if len(own) > _NAMES_SHOWN else "")
        note = f"The model names no features, so it gets the columns in the data's order: {shown}."
        return replace(data, notes=[*data.notes, note])
    training = None if data.training is None else _reordered(data.training, names)
    return replace(data, analysed=_reordered(data.analysed, names), training=training)


def _reordered(split: Split, names: Sequence[str]) -> Split:
    own = list(split.feature_names or ())
    if not own or own == list(names):
        return split
    if missing := [repr(name) for name in names if own.count(name) != 1]:
        raise RayprobeError(
            f"The model or its training data has the columns {listed(missing[:_NAMES_SHOWN])}, "
            "which the data lacks or has twice."
        )
    places = [own.index(name) for name in names]
    return replace(
        split,
        read=lambda sample: split.read(sample)[places],
        fingerprint=digest(split.fingerprint, places),
        feature_names=list(names),
    )
