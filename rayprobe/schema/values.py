"""What the values of options must be. Text, as the command line gives it, is converted."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError

from rayprobe.common.errors import RayprobeError
from rayprobe.schema.defaults import MOST_COUNT

AUTO = "auto"
_INDICES = re.compile(r"(?P<first>\d{1,18})(?:[-–](?P<last>\d{1,18}))?")
_MOST_INDICES = 10**7
_DURATION = re.compile(r"(?:([\d.]{1,8}) ?h ?)?(?:([\d.]{1,8}) ?m(?:in)? ?)?(?:([\d.]{1,8}) ?s)?")


@dataclass(frozen=True)
class Requirement:
    """A type that pydantic checks, and how a message describes it."""

    annotation: Any
    wording: str

    @cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        return TypeAdapter(self.annotation)

    def checked(self, name: str, value: Any) -> Any:
        """The value as that type."""
        try:
            return self._adapter.validate_python(value)
        except ValidationError:
            raise RayprobeError(f"{name} must be {self.wording}, not {value!r}.") from None

    def check_options(self, **options: Any) -> None:
        """For the options of an attack. One that is `None` has not been set."""
        for name, value in options.items():
            if value is not None:
                self.checked(f"The option {name!r}", value)


def whole_number(least: int, most: int) -> Requirement:
    annotation = Annotated[int, Field(ge=least, le=most)]
    return Requirement(annotation, f"a whole number from {least} to {most:,}")


def _as_quotient(value: Any) -> Any:
    """Text such as 8/255 becomes a number."""
    if not isinstance(value, str) or "/" not in value:
        return value
    top, _, bottom = value.partition("/")
    if float(bottom) == 0:
        return math.nan
    return float(top) / float(bottom)


def _as_seconds(value: Any) -> Any:
    """A `timedelta`, or text such as 1h30m, becomes a number."""
    if isinstance(value, timedelta):
        return value.total_seconds()
    parts = _DURATION.fullmatch(value.strip()) if isinstance(value, str) else None
    if parts is None:
        return value
    hours, minutes, seconds = map(float, parts.groups(default="0"))
    return timedelta(hours=hours, minutes=minutes, seconds=seconds).total_seconds()


_Distance = Annotated[float, BeforeValidator(_as_quotient), Field(ge=0, allow_inf_nan=False)]

COUNT = whole_number(1, MOST_COUNT)
CELLS = whole_number(0, MOST_COUNT)
NAME = Requirement(Annotated[str, Field(min_length=1, max_length=200)], "text, up to 200 long")
SEED = Requirement(int, "a whole number")
SHARE = Requirement(Annotated[float, Field(ge=0, lt=1)], "at least 0 and below 1")
POSITIVE = Requirement(Annotated[_Distance, Field(gt=0)], "a positive, finite number")
CHANCE = Requirement(Annotated[float, Field(gt=0, lt=0.5)], "above 0 and below 0.5")
DRAWS = whole_number(1, 10**8)
NOT_NEGATIVE = Requirement(_Distance, "a finite number that is not negative")
DISTANCE = Requirement(_Distance, "a distance, such as 0.5 or 8/255")
DURATION = Requirement(
    Annotated[float, BeforeValidator(_as_seconds), Field(gt=0, allow_inf_nan=False)],
    "a length of time, such as 90s, 2m or 1h30m",
)
PRECISION = Requirement(Literal["auto", "full", "low"], "'auto', 'full' or 'low'")
WHEN_TO_PROVE = Requirement(Literal["auto", "always"], "'auto' or 'always'")
SAMPLES = Requirement(
    Literal["all"] | Annotated[int, Field(ge=1, le=10**12)], "a positive whole number, or 'all'"
)
RANGE = Requirement(
    Literal["auto"] | Annotated[_Distance, Field(gt=0)], "a positive, finite number, or 'auto'"
)


def budget(value: Any) -> float:
    return DISTANCE.checked("A budget", value)


def budgets(values: Any) -> list[float]:
    """One budget or several, in rising order."""
    if isinstance(values, str) or not isinstance(values, Iterable):
        values = [values]
    return sorted({budget(value) for value in values})


def indices(text: str) -> list[int]:
    """A range, such as 0-999, takes in both its ends."""
    found: list[int] = []
    for part in text.replace(",", " ").split():
        ends = _INDICES.fullmatch(part)
        if ends is None:
            raise RayprobeError(
                f"--indices takes whole numbers and ranges, such as 3,17 or 0-999, not {text!r}."
            )
        first = int(ends["first"])
        last = int(ends["last"] or first)
        if last < first:
            raise RayprobeError(f"The range {part} of --indices runs backwards.")
        if len(found) + last - first >= _MOST_INDICES:
            raise RayprobeError(f"--indices takes at most {_MOST_INDICES:,}. Use --samples.")
        found += range(first, last + 1)
    return found


def check_proof_options(cells: int, prove: str) -> None:
    if prove == "always" and cells == 0:
        raise RayprobeError("A budget of 0 turns proofs off, so it cannot go with prove='always'.")
