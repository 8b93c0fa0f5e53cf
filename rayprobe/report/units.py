"""Says what ε measures, in terms that can be pictured."""

import math

from rayprobe.rays.norms import NORMS
from rayprobe.report.numbers import number
from rayprobe.results.rows import Results
from rayprobe.store.arrays import is_picture

_DIRECTIONS = {
    "mfgm": "M-FGM, the margin fast gradient method: the way that lifts the runner-up class "
    "fastest",
    "fgsm": "the fast gradient sign method: every value moves equally, up or down as the loss "
    "rises",
    "gaussian": "random noise, with no aim",
    "nearest": "straight at the nearest wrong answer that the attack found",
    "deepfool": "the way that the attack DeepFool found",
    "ddn": "the way that the attack DDN found",
    "best": "the way that rayprobe's attack `best` found",
    "strong": "the way that rayprobe's attack `strong` found",
    "blur": "the straight path to the blurred picture",
    "brightness": "the straight path to the picture with its brightness shifted",
    "contrast": "the straight path to the picture with its contrast changed",
    "toward": "the straight path to another input",
    "frequency": "a change within one band of spatial frequencies",
}


def direction_meaning(label: str) -> str | None:
    return _DIRECTIONS.get(label.partition(":")[0])


class Units:
    def __init__(self, results: Results) -> None:
        model = results.info["model"]
        self._settings = results.info["settings"]
        self.symbol = NORMS[results.norm].symbol
        self._is_l2 = results.norm == "l2"
        self._values = math.prod(model["input_shape"])
        self.is_picture = is_picture(model["input_shape"])
        clip = self._settings["clip"]
        self.low, self.high = map(float, clip if isinstance(clip, list) else model["bounds"])
        # A model's bounds are only a default, unless the inputs were seen to lie within them.
        rays = results.rays
        seen = bool(clip) or rays.outside.notna().any() or rays.witness_outside.notna().any()
        unscaled = self._settings["scale"] is None and math.isfinite(self.high - self.low)
        self._has_levels = self.is_picture and unscaled and (seen or "written_as" in results.info)

    @property
    def range(self) -> str:
        return f"[{self.low:g}, {self.high:g}]"

    @property
    def axis(self) -> str:
        return f"size of the change, ε ({self.symbol})"

    def definition(self) -> str:
        settings = self._settings
        thing = "pixel value" if self.is_picture else "feature"
        how = (
            f"the root of the summed squares of the changes to all {self._values:,} {thing}s"
            if self._is_l2
            else f"the largest change to any one {thing}"
        )
        scale = str(settings["scale"])
        unit = (
            f", on a scale of {self.range}"
            if self._has_levels
            else ", in the model's own units"
            if settings["scale"] is None
            else ", each in its standard deviations"
            if scale.startswith("std ")
            else ", each as a share of its range"
            if scale.startswith("range ")
            else ", each divided by its given scale"
        )
        limits = [
            "Values are not clipped"
            if not settings["clip"]
            else (
                "Values stay within "
                f"{self.range if isinstance(settings['clip'], list) else 'their own bounds'}"
            ),
            *[f"only the mask {settings['mask']} may change"] * (settings["mask"] is not None),
            *[f"only reaching the target {settings['target']} counts"]
            * (settings["target"] is not None),
        ]
        return (
            f"ε is the size of a change to an input, in the {self.symbol} norm: {how}{unit}. "
            f"{'; '.join(limits)}."
        )

    def pictured(self, eps: float) -> str:
        """A phrase that can follow the number."""
        each = eps / math.sqrt(self._values) if self._is_l2 else eps
        if self._has_levels:
            levels = f"{number(255 * each / (self.high - self.low))} grey levels (of 255)"
            return (
                f"an aimed change, as large as {levels} up or down on every pixel"
                if self._is_l2
                else f"at most {levels} on any pixel"
            )
        unit = " standard deviations" if str(self._settings["scale"]).startswith("std ") else ""
        return (
            f"an aimed change, as large as {number(each)}{unit} up or down on every feature"
            if self._is_l2
            else f"at most {number(each)}{unit} on any feature"
        )

    def budget(self, eps: float) -> str:
        """8/255 where that is what it is."""
        levels = 255 * eps
        is_level = not self._is_l2 and abs(levels - round(levels)) < 1e-9 and round(eps, 4) != eps
        return f"{round(levels)}/255" if is_level else f"{eps:.4g}"

    @property
    def random_anisotropy(self) -> float | None:
        """What theory expects of a random ray. It holds only for plain L2."""
        plain = self._is_l2 and self._settings["mask"] is None and self._settings["target"] is None
        return math.sqrt(self._values) if plain else None
