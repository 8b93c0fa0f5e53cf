"""Tells from the names of Parquet files which split each is of, and whether any are missing."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from rayprobe import RayprobeError
from rayprobe_standard.readers.classes import some
from rayprobe_standard.readers.splits import last_split, split_in_name, split_named

_HUB_NAME = re.compile(r"(?P<stem>.+?)-(?P<number>\d{5})-of-(?P<total>\d{5}).*")
# The Hub's own conversions are numbered from 0000, and do not say how many there are.
_CONVERTED_NAME = re.compile(r"(?P<number>0\d{3,4})\.\w+")


class _Numbered(NamedTuple):
    name: str
    number: int
    total: int | None


def splits_of(names: Sequence[str]) -> list[str]:
    """The split of each file, by its path. All are empty if none names a split."""
    splits = [_split_of(name) for name in names]
    # Any stem may be a split's name, but not one that all files share, such as `shard`.
    stems = [_hub_stem(name) for name in names]
    if len(set(stems)) > 1:
        splits = [split or stem for split, stem in zip(splits, stems, strict=True)]
    if not any(splits):
        return splits
    # Beside `train/`, a folder or file such as `holdout` is a split that can be asked for.
    paths = map(PurePosixPath, names)
    return [
        split or path.parent.name or path.stem for split, path in zip(splits, paths, strict=True)
    ]


def _hub_stem(name: str) -> str:
    hub = _HUB_NAME.fullmatch(name.rpartition("/")[2])
    return hub["stem"] if hub and hub["stem"] not in ("data", "part") else ""


def _split_of(name: str) -> str:
    *folders, file = name.split("/")
    if stem := _hub_stem(name):
        by_file = split_named(stem) or split_named(stem.rpartition("-")[2])
    else:
        by_file = last_split(re.split(r"[\W_]+", file))
    return by_file or next(filter(None, map(split_in_name, reversed(folders))), "")


def missing_shards(path: Path, names: Sequence[str]) -> list[str]:
    """The files that the numbers in one split's names call for, and that are not there."""
    series = defaultdict(list)
    for name in names:
        folder, slash, file = name.rpartition("/")
        if hub := _HUB_NAME.fullmatch(file):
            shard = _Numbered(name, int(hub["number"]), int(hub["total"]))
            series[f"{folder}{slash}{hub['stem']}-"].append(shard)
        elif converted := _CONVERTED_NAME.fullmatch(file):
            series[folder + slash].append(_Numbered(name, int(converted["number"]), None))
    missing = []
    for start, shards in series.items():
        _require_one_upload(path, shards)
        missing += [start + ending for ending in _gaps(shards)]
    return missing


def _require_one_upload(path: Path, shards: Sequence[_Numbered]) -> None:
    """Shards of an earlier upload, left beside the new ones, would give each row twice."""
    uses = Counter(shard.number for shard in shards)
    clashing = [shard.name for shard in shards if uses[shard.number] > 1]
    by_total = {shard.total: shard.name for shard in shards}
    if len(by_total) > 1:
        clashing = list(by_total.values())
    if clashing:
        raise RayprobeError(
            f"{path} holds shards of several versions of one split: {some(clashing)}. Keep those "
            "of one version."
        )


def _gaps(shards: Sequence[_Numbered]) -> list[str]:
    """How the names of the missing shards end. Some writers count from 1."""
    present = {shard.number for shard in shards}
    total = shards[0].total
    if total is None:
        first = 0 if 0 in present else 1
        return [f"{number:04}" for number in range(first, max(present)) if number not in present]
    first = 1 if total in present and 0 not in present else 0
    expected = range(first, first + total)
    return [f"{number:05}-of-{total:05}" for number in expected if number not in present]
