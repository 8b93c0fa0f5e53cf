"""Reads pictures: class folders, a flat folder, a labels table or a single file."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

from rayprobe import Data, Model, RayprobeError, Split, digest
from rayprobe_standard.readers import pictures
from rayprobe_standard.readers.classes import class_indices, some
from rayprobe_standard.readers.columns import AUTO, Name
from rayprobe_standard.readers.files import (
    HELD_OUT_NAMES,
    TRAINING_NAMES,
    cifar_files,
    idx_files,
    parquet_files,
    stamp,
    visible,
)
from rayprobe_standard.readers.label_table import Row, lists_pictures, read_rows
from rayprobe_standard.readers.matching import match_rows
from rayprobe_standard.readers.own_classes import with_own_classes
from rayprobe_standard.readers.sheets import is_table, open_sheet
from rayprobe_standard.readers.splits import EVERY_ROW, gathered, partition, split_named

MAX_PICTURES = 2_000_000

# From a picture's relative path to its class name, and to its split if a table gives one.
Labelled = Mapping[str, tuple[str | None, str]]


@dataclass(frozen=True)
class _Options:
    file: Name
    label: Name | None
    split: Name | None


def read(
    path: Path,
    model: Model,
    *,
    file: Name = AUTO,
    label: Name | None = AUTO,
    split: Name | None = None,
    white: float | None = None,
) -> Data | None:
    """Pictures in class folders or a flat folder, a labels CSV, or one picture."""
    notes: list[str] = []
    options = _Options(file, label, split)
    root = path.parent
    parts: list[Labelled]
    if path.is_dir() and not (idx_files(path) or cifar_files(path) or parquet_files(path)):
        root = path
        parts = _read_folder(path, options, notes)
    elif path.is_file() and is_table(path.name):
        sheet = open_sheet(path)
        if file == AUTO and not lists_pictures(sheet, model, label):
            return None
        labelled = _read_table(path, read_rows(sheet, file, label), notes)
        parts = _by_split_column(labelled, split, path, notes)
    elif path.is_file() and pictures.is_picture(path.name):
        parts = [{path.name: (None, "")}]
    else:
        return None
    pictures.require_picture_model(model, path)
    labels = ((label for label, _ in part.values()) for part in parts)
    model = with_own_classes(model, labels, notes)
    splits = [_split(root, part, model, path, white, notes) for part in parts]
    return gathered(splits, model, notes)


def _by_split_column(
    labelled: Labelled, split: Name | None, source: Path, notes: list[str]
) -> list[Labelled]:
    names = list(labelled)
    values = [labelled[name][1] for name in names]
    if split is None and len(set(values) - {""}) == 1:  # Pictures without a row are no other split.
        return [labelled]
    parts = partition(values, split, source.name or str(source), notes)
    return [{names[i]: labelled[names[i]] for i in part} for part in parts]


def _read_folder(root: Path, options: _Options, notes: list[str]) -> list[Labelled]:
    names = _list_pictures(root)
    if not names:
        raise RayprobeError(
            f"There are no pictures in {root}. It holds "
            f"{some([entry.name for entry in visible(root)]) or 'nothing'}. "
            "To read a table or a .npz or .npy file, name the file itself."
        )
    tops = {name.partition("/")[0] for name in names}
    folders = {top.lower(): top for top in sorted(tops)}
    held_out = [folders[name] for name in HELD_OUT_NAMES if name in folders]
    training = [folders[name] for name in TRAINING_NAMES if name in folders]
    others = [top for top in tops - {*held_out, *training} if not pictures.is_picture(top)]
    # Among other folders, a lone `train` is the vehicle.
    chosen = held_out[:1] + training[:1] if (held_out and training) or not others else []
    wanted = options.split
    if not chosen:
        return _by_split_column(_label(root, "", names, options, notes), wanted, root, notes)
    if wanted == EVERY_ROW:
        every = (_label(root, f"{top}/", names, options, notes) for top in held_out + training)
        return [{name: entry for part in every for name, entry in part.items()}]
    if wanted is not None:
        kind = split_named(str(wanted)) or wanted
        asked = [top for top in sorted(tops) if (split_named(top) or top) == kind]
        if not asked and len(chosen) > 1:
            raise RayprobeError(f"{root} has no split {wanted!r}. It holds {some(sorted(tops))}.")
        if asked:
            chosen = list(dict.fromkeys(asked[:1] + training[:1]))
            wanted = None
    if unused := sorted(tops - set(chosen)):
        notes.append(f"{chosen[0]}/ is analysed. Not used: {some(unused)}.")
    parts = [_label(root, f"{folder}/", names, options, notes) for folder in chosen]
    if len(parts) > 1 or (wanted is None and options.split is not None):
        return parts
    return _by_split_column(parts[0], wanted, root, notes)


def _label(
    root: Path, prefix: str, everything: Sequence[str], options: _Options, notes: list[str]
) -> Labelled:
    """The pictures under `prefix`, labelled by their table if they have one, else by folder."""
    names = [name for name in everything if name.startswith(prefix)]
    by_folder = {
        name: inner.partition("/")[0] if "/" in (inner := name[len(prefix) :]) else None
        for name in names
    }
    table = _find_table(root, prefix, has_classes=len(set(by_folder.values()) - {None}) > 1)
    if table is None:
        if options.file != AUTO or options.label not in (AUTO, None):
            raise RayprobeError(f"{root / prefix} has no labels table in which to name a column.")
        return {name: (None if options.label is None else by_folder[name], "") for name in names}
    serves_every_split = table.parent == root and table.stem.lower() == "labels"
    rows = read_rows(open_sheet(table), options.file, options.label)
    # A row's path starts at its table's folder.
    above = "" if table.parent == root else prefix
    within = everything if serves_every_split else [name.removeprefix(above) for name in names]
    found = match_rows(rows, within, table, notes)
    entries = {above + name: (row.label, row.split) for name, row in found.items()}
    return {name: entries.get(name, (None, "")) for name in names}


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
    beside = tables(root)
    split = prefix.rstrip("/").lower()
    stems = (split, f"{split}_labels", f"labels_{split}", "labels")
    return next(iter([*inside.values(), *(beside[s] for s in stems if s in beside)]), None)


def _read_table(table: Path, rows: Sequence[Row], notes: list[str]) -> Labelled:
    root = table.parent
    names = sorted({row.file for row in rows})
    # Search only if need be: the table may lie in a folder that holds far more than the data.
    if not all(pictures.is_picture(name) and stamp(root / name) for name in names):
        names = _list_pictures(root)
        names = [name for name in names if name.startswith(f"{table.stem}/")] or names
    found = match_rows(rows, names, table, notes)
    return {name: (row.label, row.split) for name, row in found.items()}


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


def _split(
    root: Path,
    labelled: Labelled,
    model: Model,
    source: Path,
    white: float | None,
    notes: list[str],
) -> Split:
    names = sorted(labelled)
    unlabelled = [name for name in names if labelled[name][0] is None]
    labels = None
    if len(unlabelled) < len(names):
        labels = class_indices([labelled[name][0] for name in names], model, source)
        if unlabelled:
            notes.append(f"These pictures have no label: {some(unlabelled)}.")
    locate = partial(_locate, root.absolute(), names)
    title = source.name or str(source)
    read_one = pictures.reader(locate, len(names), model, title, white, notes, cheap_to_open=True)
    stored = digest(names, [stamp(root / name) for name in names], labels)
    return Split(len(names), read_one, read_one.fingerprint(stored), labels, names)


def _locate(root: Path, names: Sequence[str], index: int) -> tuple[str, Path]:
    return str(root / names[index]), root / names[index]
