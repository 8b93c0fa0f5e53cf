"""What a direction or an attack declares about itself, by optional attributes."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields

from rayprobe.plugging.choices import Choice


@dataclass(frozen=True)
class Traits:
    """The attributes that `Direction` documents, with what holds where one is not declared."""

    random: bool = False
    attack: bool = False
    path: bool = False
    references: bool | Sequence[int] = False
    minimises: bool = False
    needs_budgets: bool = False
    needs_gradient: bool | None = None
    includes: Sequence[str] = ()
    reads_budgets: bool = False
    skips: Collection[int] = ()


# Any true value turns one of these on, such as the name that `frequency` holds in `attack`.
_SWITCHES = {"random", "attack", "path", "minimises", "needs_budgets", "reads_budgets"}


def traits_of(choice: Choice) -> Traits:
    names = [field.name for field in fields(Traits) if hasattr(choice.value, field.name)]
    declared = {name: getattr(choice.value, name) for name in names}
    for name in declared.keys() & _SWITCHES:
        declared[name] = bool(declared[name])
    return Traits(**declared)
