"""Reads pictures: class folders, a flat folder, a labels table or a single file."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

from torch import Tensor

from rayprobe import Data, Model, RayprobeError, Split, digest
from rayprobe_standard.readers import pictures
from rayprobe_standard.readers.classes import class_indices, some
from rayprobe_standard.readers.files import (
    HELD_OUT_NAMES,
    TRAINING_NAMES,
    idx_files,
    stamp,
    visible,
)
from rayprobe_standard.readers.label_table import is_table, match_rows, read_rows

MAX_PICTURES = 2_000_000

Labelled = Mapping[str, str | None]  # From a picture's relative path to its class name.


def read(path: Path, model: Model) -> Data | None:
    """Pictures in class folders or a flat folder, a labels CSV, or one picture."""
    notes: list[str] = []
    analysed: Labelled
    training: Labelled | None = None
    if path.is_dir() and not idx_files(path):
        root = path
        analysed, training = _read_folder(root, notes)
    elif path.is_file() and is_table(path.name):
        root, analysed = path.parent, _read_table(path, notes)
    elif path.is_file() and pictures.is_picture(path.name):
        root, analysed = path.parent, {path.name: None}
    else:
        return None
    pictures.require_picture_model(model, path)
    splits = [_split(root, part, model, path, notes) for part in (analysed, training) if part]
    return Data(splits[0], splits[1] if training else None, list(dict.fromkeys(notes)))


def _read_folder(root: Path, notes: list[str]) -> tuple[Labelled, Labelled | None]:
    names = _list_pictures(root)
    if not names:
        raise RayprobeError(
            f"There are no pictures in {root}. It holds "
            f"{some([entry.name for entry in visible(root)]) or 'nothing'}. "
            "To read a .npz or .npy file, name the file itself."
        )
    tops = {name.partition("/")[0] for name in names}
    folders = {top.lower(): top for top in sorted(tops)}
    held_out = [folders[name] for name in HELD_OUT_NAMES if name in folders]
    training = [folders[name] for name in TRAINING_NAMES if name in folders]
    others = [top for top in tops - {*held_out, *training} if not pictures.is_picture(top)]
    # Among other folders, a lone `train` is the vehicle.
    chosen = held_out[:1] + training[:1] if (held_out and training) or not others else []
    if not chosen:
        return _label(root, "", names, notes), None
    if unused := sorted(tops - set(chosen)):
        notes.append(f"{chosen[0]}/ is analysed. Not used: {some(unused)}.")
    parts = [_label(root, f"{folder}/", names, notes) for folder in chosen]
    return parts[0], parts[1] if len(parts) > 1 else None


def _label(root: Path, prefix: str, everything: Sequence[str], notes: list[str]) -> Labelled:
    """The pictures under `prefix`, labelled by their table if they have one, else by folder."""
    names = [name for name in everything if name.startswith(prefix)]
    by_folder = {
        name: inner.partition("/")[0] if "/" in (inner := name[len(prefix) :]) else None
        for name in names
    }
    table = _find_table(root, prefix, has_classes=len(set(by_folder.values()) - {None}) > 1)
    if table is None:
        return by_folder
    serves_every_split = table.parent == root and table.stem.lower() == "labels"
    labels = match_rows(read_rows(table), everything if serves_every_split else names, table, notes)
    return {name: labels.get(name) for name in names}


def _find_table(root: Path, prefix: str, has_classes: bool) -> Path | None:
    def tables(folder: Path) -> dict[str, Path]:
        files = [Path(entry) for entry in visible(folder) if is_table(entry.name)]
        return {file.stem.lower().replace("-", "_"): file for file in files}

    inside = tables(root / prefix)
    if "labels" in inside:
        return inside["labels"]
    # Beside class folders, a table of another name is more likely metadata than labels.
    if has_classes:
        return None
    if len(inside) > 1:
        raise RayprobeError(
            f"{root / prefix} has several tables: {some([file.name for file in inside.values()])}. "
            "Give the one with the labels as --data, or call it labels.csv."
        )
    beside, split = tables(root), prefix.rstrip("/").lower()
    stems = (split, f"{split}_labels", f"labels_{split}", "labels")
    return next(iter([*inside.values(), *(beside[s] for s in stems if s in beside)]), None)


def _read_table(table: Path, notes: list[str]) -> Labelled:
    root, rows = table.parent, read_rows(table)
    names = sorted({row.file for row in rows})
    # Search only if need be: the table may lie in a folder that holds far more than the data.
    if not all(pictures.is_picture(name) and stamp(root / name) for name in names):
        names = _list_pictures(root)
        names = [name for name in names if name.startswith(f"{table.stem}/")] or names
    return match_rows(rows, names, table, notes)


def _list_pictures(root: Path) -> list[str]:
    names = list(islice(_walk(root, "", frozenset()), MAX_PICTURES + 1))
    if len(names) > MAX_PICTURES:
        raise RayprobeError(f"{root} has more than {MAX_PICTURES:,} pictures. Give a part of it.")
    return names


def _walk(folder: Path, prefix: str, above: frozenset[Path]) -> Iterator[str]:
    real = folder.resolve()
    if real in above:  # A link back to a parent.
        return
    for entry in visible(folder):
        if entry.is_dir():
            yield from _walk(Path(entry), f"{prefix}{entry.name}/", above | {real})
        elif pictures.is_picture(entry.name):
            yield prefix + entry.name


def _split(root: Path, labelled: Labelled, model: Model, source: Path, notes: list[str]) -> Split:
    names = sorted(labelled)
    unlabelled = [name for name in names if labelled[name] is None]
    labels = None
    if len(unlabelled) < len(names):
        labels = class_indices([labelled[name] for name in names], model, source)
        if unlabelled:
            notes.append(f"These pictures have no label: {some(unlabelled)}.")
    fingerprint = digest(names, [stamp(root / name) for name in names], labels)
    read_one = partial(_read_picture, root.absolute(), names, model)
    return Split(len(names), read_one, fingerprint, labels, names)


def _read_picture(root: Path, names: Sequence[str], model: Model, index: int) -> Tensor:
    return pictures.to_input(pictures.decode(root / names[index]), model)
