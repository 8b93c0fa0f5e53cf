"""What the user said about a path, and what its reader has to tell them."""

import math
from dataclasses import dataclass, field

from rayprobe import Doubt, RayprobeError

Name = str | int  # An option such as `label=3` arrives as a number.
Names = Name | tuple[Name, ...] | list[Name]

AUTO = "auto"


@dataclass
class Reading:
    """The options of one path, and the facts and guesses that reading it has given so far."""

    label: Name | None = AUTO
    split: Name | None = None
    white: float | None = None
    drop: Names = ()
    features: Names = ()
    file: Name = AUTO
    incomplete: bool = False
    notes: list[str] = field(default_factory=list)
    doubts: list[Doubt] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.white is not None and not 0 < self.white < math.inf:
            raise RayprobeError(f"Option 'white' must be a positive number, not {self.white!r}.")

    def note(self, fact: str) -> None:
        self.notes.append(fact)

    def doubt(self, kind: str, text: str, remedy: str = "", *, may_flatter: bool = True) -> None:
        self.doubts.append(Doubt(kind, text, remedy, may_flatter))

    def doubt_white(self, text: str) -> None:
        remedy = "Add :white=VALUE to the path to state the value of white, or state the bounds."
        self.doubt("white-level", text, remedy)

    def doubt_incomplete(self, text: str) -> None:
        """Data is often sorted by class, so a part is no fair sample unless the user means it."""
        remedy = "Fetch the rest, or add :incomplete=true to the path to accept a part."
        self.doubt("incomplete", text, remedy, may_flatter=not self.incomplete)
