"""Says where each row of a table came from, without holding a string for every row."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import overload


@dataclass(frozen=True)
class Places(Sequence[str]):
    size: int
    describe: Callable[[int], str]

    def __len__(self) -> int:
        return self.size

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        chosen = range(self.size)[index]
        return self.describe(chosen) if isinstance(chosen, int) else [*map(self.describe, chosen)]
