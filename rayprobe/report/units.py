"""Says what ε measures, in terms that can be pictured."""

import math
from collections.abc import Iterable

from rayprobe.report.numbers import number
from rayprobe.results.reading import Results
from rayprobe.schema.shapes import is_picture

_GREY_LEVELS = 255
_SAME_LEVEL = 1e-9
_BUDGET_DIGITS = 4
# How a change is scaled, by the first word of the scale's description.
_SCALES = {"std": "each in its standard deviations", "range": "each as a share of its range"}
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


def meanings_of(directions: Iterable[str]) -> dict[str, str]:
    """For those of these directions that are built in, what each is."""
    names = {label: label.partition(":")[0] for label in directions}
    return {label: _DIRECTIONS[name] for label, name in names.items() if name in _DIRECTIONS}


class Units:
    """The words for one run's ε."""

    def __init__(self, results: Results) -> None:
        model = results.record.model
        self._settings = results.settings
        self._norm = results.norm
        self._features = math.prod(model.input_shape)
        self._scale_kind = (self._settings.scale or "").partition(" ")[0]
        self.symbol = results.norm.symbol
        self.is_picture = is_picture(model.input_shape)
        self.low, self.high = self._settings.common_box or model.bounds
        is_unscaled = self._settings.scale is None and math.isfinite(self.high - self.low)
        self._has_levels = self.is_picture and is_unscaled and _lies_within_bounds(results)

    @property
    def range(self) -> str:
        return f"[{self.low:g}, {self.high:g}]"

    @property
    def axis(self) -> str:
        """It names a threat that is not clipped, as readers would take the field's for granted."""
        if self._settings.clip is None:
            return f"size of the change, ε ({self.symbol}, not clipped)"
        return f"size of the change, ε ({self.symbol})"

    def definition(self) -> str:
        noun = "pixel value" if self.is_picture else "feature"
        how = self._norm.definition(self._features, noun)
        return (
            f"ε is the size of a change to an input, in the {self.symbol} norm: {how}, "
            f"{self._unit()}. {self.limits()}"
        )

    def _unit(self) -> str:
        if self._has_levels:
            return f"on a scale of {self.range}"
        if self._settings.scale is None:
            return "in the model's own units"
        return _SCALES.get(self._scale_kind, "each divided by its given scale")

    def limits(self) -> str:
        """The rest of the threat model, as a sentence."""
        settings = self._settings
        if settings.clip is None:
            limits = ["Values are not clipped"]
        elif settings.common_box is None:
            limits = ["Values stay within their own bounds"]
        else:
            limits = [f"Values stay within {self.range}"]
        if settings.mask is not None:
            limits.append(f"only the mask {settings.mask} may change")
        if settings.target is not None:
            limits.append(f"only reaching the target {settings.target} counts")
        return f"{'; '.join(limits)}."

    def threat(self) -> str:
        """All that a table must say of its budgets, but for their norm."""
        if self._settings.scale is None:
            return self.limits()
        return f"ε measures the change to the features, {self._unit()}. {self.limits()}"

    def pictured(self, eps: float) -> str:
        """A phrase that can follow the number."""
        each = self._norm.per_feature(eps, self._features)
        if self._has_levels:
            levels = number(_GREY_LEVELS * each / (self.high - self.low))
            return self._norm.pictured(f"{levels} grey levels (of {_GREY_LEVELS})", "pixel")
        if self._scale_kind == "std":
            return self._norm.pictured(f"{number(each)} standard deviations", "feature")
        return self._norm.pictured(number(each), "feature")

    def budget(self, eps: float) -> str:
        """8/255 where that is what it is."""
        levels = round(_GREY_LEVELS * eps)
        is_whole = levels > 0 and abs(_GREY_LEVELS * eps - levels) < _SAME_LEVEL
        is_short_decimal = round(eps, _BUDGET_DIGITS) == eps
        if self._norm.limits_each_feature and is_whole and not is_short_decimal:
            return f"{levels}/{_GREY_LEVELS}"
        return f"{eps:.{_BUDGET_DIGITS}g}"

    @property
    def random_anisotropy(self) -> float | None:
        """What theory expects of a random ray, if it speaks of this threat."""
        is_free = self._settings.mask is None and self._settings.target is None
        if self._norm.is_euclidean and is_free:
            return math.sqrt(self._features)
        return None


def _lies_within_bounds(results: Results) -> bool:
    """A model's bounds are only a default, unless the inputs were seen to lie within them."""
    if results.settings.clip is not None or results.record.written_as == 1:
        return True
    return bool(results.rays.outside.notna().any() or results.rays.witness_outside.notna().any())
