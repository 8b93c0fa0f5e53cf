"""Says where each row of a table came from, without holding a string for every row."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, overload

from numpy.typing import NDArray


@dataclass(frozen=True)
class Places(Sequence[str]):
    rows: Sequence[int] | NDArray[Any]
    describe: Callable[[int], str]

    def __len__(self) -> int:
        return len(self.rows)

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        if isinstance(index, slice):
            return [self.describe(int(row)) for row in self.rows[index]]
        return self.describe(int(self.rows[index]))
