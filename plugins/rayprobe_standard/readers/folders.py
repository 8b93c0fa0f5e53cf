"""Reads pictures: class folders, a flat folder, a labels table or a single file."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

from rayprobe import Data, Model, RayprobeError, Split, digest
from rayprobe_standard.readers import files, pictures
from rayprobe_standard.readers.classes import class_indices, some
from rayprobe_standard.readers.files import HELD_OUT_NAMES, TRAINING_NAMES, stamp, visible
from rayprobe_standard.readers.label_table import Row, lists_pictures, read_rows
from rayprobe_standard.readers.matching import match_rows
from rayprobe_standard.readers.own_classes import with_own_classes
from rayprobe_standard.readers.reading import AUTO, Name, Reading
from rayprobe_standard.readers.sheets import is_csv, is_table, open_sheet, table_stem
from rayprobe_standard.readers.splits import (
    EVERY_ROW,
    TRAINING,
    gathered,
    partition,
    split_in_name,
    split_named,
)

MAX_PICTURES = 2_000_000
_OTHER_FORMATS = (files.idx_files, files.cifar_files, files.parquet_files)

# From a picture's relative path to its class name, and to its split if a table gives one.
Labelled = Mapping[str, tuple[str | None, str]]


def read(
    path: Path,
    model: Model,
    *,
    file: Name = AUTO,
    label: Name | None = AUTO,
    split: Name | None = None,
    incomplete: bool = False,
    white: float | None = None,
) -> Data | None:
    """Pictures in class folders or a flat folder, a labels CSV, or one picture."""
    reading = Reading(label, split, white, file=file, incomplete=incomplete)
    root = path.parent
    parts: list[Labelled]
    if path.is_dir() and not any(find(path) for find in _OTHER_FORMATS):
        root = path
        parts = _read_folder(path, model, reading)
    elif path.is_file() and is_table(path.name):
        sheet = open_sheet(path)
        if file == AUTO and not lists_pictures(sheet, model, label):
            return None
        labelled = _read_table(path, read_rows(sheet, model, file, label), reading)
        parts = _by_split_column(labelled, split, path, reading)
    elif path.is_file() and pictures.is_picture(path.name):
        parts = [{path.name: (None, "")}]
    else:
        return None
    pictures.require_picture_model(model, path)
    labels = ((label for label, _ in part.values()) for part in parts)
    model = with_own_classes(model, labels, reading)
    splits = [_split(root, part, model, path, reading) for part in parts]
    return gathered(splits, model, reading)


def _by_split_column(
    labelled: Labelled, split: Name | None, source: Path, reading: Reading
) -> list[Labelled]:
    names = list(labelled)
    values = [labelled[name][1] for name in names]
    if split is None and len(set(values) - {""}) == 1:  # Pictures without a row are no other split.
        return [labelled]
    parts = partition(values, split, source.name or str(source), reading)
    return [{names[i]: labelled[names[i]] for i in part} for part in parts]


def _read_folder(root: Path, model: Model, reading: Reading) -> list[Labelled]:
    names = _list_pictures(root)
    if not names:
        raise RayprobeError(
            f"There are no pictures in {root}. It holds "
            f"{some([entry.name for entry in visible(root)]) or 'nothing'}. "
            "To read a table or a .npz or .npy file, name the file itself."
        )
    tops = {name.partition("/")[0] for name in names}
    folders = _by_plain_name(tops)
    held_out = [folders[name] for name in HELD_OUT_NAMES if name in folders]
    training = [folders[name] for name in TRAINING_NAMES if name in folders]
    others = [top for top in tops - {*held_out, *training} if not pictures.is_picture(top)]
    # Among other folders, a lone `train` is the vehicle.
    chosen = held_out[:1] + training[:1] if (held_out and training) or not others else []
    wanted = reading.split
    if not chosen:
        return _by_split_column(_label(root, "", names, model, reading), wanted, root, reading)
    if wanted == EVERY_ROW:
        every = (_label(root, f"{top}/", names, model, reading) for top in held_out + training)
        return [{name: entry for part in every for name, entry in part.items()}]
    if wanted is not None:
        kind = split_named(str(wanted)) or wanted
        kinds = {top: split_named(name) for name, top in folders.items()}
        asked = [top for top in sorted(tops) if kind in (kinds.get(top), top)]
        if not asked and len(chosen) > 1:
            raise RayprobeError(f"{root} has no split {wanted!r}. It holds {some(sorted(tops))}.")
        if asked:
            chosen = list(dict.fromkeys(asked[:1] + training[:1]))
            wanted = None
    if unused := sorted(tops - set(chosen)):
        reading.note(f"{chosen[0]}/ is analysed. Not used: {some(unused)}.")
    parts = [_label(root, f"{folder}/", names, model, reading) for folder in chosen]
    if len(parts) > 1 or (wanted is None and reading.split is not None):
        return parts
    return _by_split_column(parts[0], wanted, root, reading)


def _by_plain_name(tops: Collection[str]) -> dict[str, str]:
    """The entries of a folder. `seg_train` and `seg_test` are `train` and `test`.

    That holds only where every folder names a split: `bullet_train` and `test_tube` are classes.
    """
    folders = {top.lower(): top for top in sorted(tops)}
    inner = [top for top in tops if not pictures.is_picture(top)]
    splits = {split: top for top in inner if (split := split_in_name(top))}
    if len(splits) == len(inner) > 1 and TRAINING in splits:
        return splits
    return folders


def _label(
    root: Path, prefix: str, everything: Sequence[str], model: Model, reading: Reading
) -> Labelled:
    """The pictures under `prefix`, labelled by their table if they have one, else by folder."""
    names = [name for name in everything if name.startswith(prefix)]
    by_folder = {
        name: inner.partition("/")[0] if "/" in (inner := name[len(prefix) :]) else None
        for name in names
    }
    table = _find_table(root, prefix, has_classes=len(set(by_folder.values()) - {None}) > 1)
    if table is None:
        if reading.file != AUTO or reading.label not in (AUTO, None):
            raise RayprobeError(f"{root / prefix} has no labels table in which to name a column.")
        return {name: (None if reading.label is None else by_folder[name], "") for name in names}
    serves_every_split = table.parent == root and table_stem(table).lower() == "labels"
    rows = read_rows(open_sheet(table), model, reading.file, reading.label)
    # A row's path starts at its table's folder.
    above = "" if table.parent == root else prefix
    within = everything if serves_every_split else [name.removeprefix(above) for name in names]
    found = match_rows(rows, within, table, reading)
    entries = {above + name: (row.label, row.split) for name, row in found.items()}
    return {name: entries.get(name, (None, "")) for name in names}


def _find_table(root: Path, prefix: str, has_classes: bool) -> Path | None:
    def tables(folder: Path) -> dict[str, Path]:
        found = [Path(entry) for entry in visible(folder) if is_csv(entry.name)]
        return {table_stem(file).lower().replace("-", "_"): file for file in found}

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


def _read_table(table: Path, rows: Sequence[Row], reading: Reading) -> Labelled:
    root = table.parent
    names = sorted({row.file for row in rows})
    # Search only if need be: the table may lie in a folder that holds far more than the data.
    if not all(pictures.is_picture(name) and stamp(root / name) for name in names):
        names = _list_pictures(root)
        names = [name for name in names if name.startswith(f"{table_stem(table)}/")] or names
    found = match_rows(rows, names, table, reading)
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


def _split(root: Path, labelled: Labelled, model: Model, source: Path, reading: Reading) -> Split:
    names = sorted(labelled)
    texts = [labelled[name][0] for name in names]
    labels = class_indices(texts, model, source, names.__getitem__)
    folder = root.absolute()

    def locate(index: int) -> tuple[str, Path]:
        return str(folder / names[index]), folder / names[index]

    title = source.name or str(source)
    read_one = pictures.reader(locate, len(names), model, title, reading, cheap=True)
    stored = digest(names, [stamp(root / name) for name in names], labels)
    return Split(len(names), read_one, read_one.fingerprint(stored), labels, names)
