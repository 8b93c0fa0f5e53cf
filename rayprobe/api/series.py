"""Makes room in the folder of a series, and loses nothing."""

from pathlib import Path

from rayprobe.common.faults import PassingFault
from rayprobe.report import files
from rayprobe.results.added_rays import ADDED_RAYS
from rayprobe.store.folder import FRAMES, HELD_OUT, INFO, PLANES, REPORT, Store
from rayprobe.store.part_files import FOLDERS
from rayprobe.zoo.heads import HEAD_FILE

_REPLACED = "replaced"
# `run.json` goes last, so that a move that was interrupted is taken up again.
_FILES_OF_A_RUN = (
    *FOLDERS,
    *files.NAMES,
    REPORT,
    PLANES,
    HELD_OUT,
    FRAMES,
    HEAD_FILE,
    ADDED_RAYS,
    INFO,
)


def set_aside(store: Store, folder: Path, name: str) -> Path:
    """Moves a run out of the way, and gives its new place within `folder`."""
    with store.locked():
        target = folder / _REPLACED / f"{name}-{store.read_record().id}"
        while (target / INFO).exists():
            target = target.with_name(f"{target.name}-again")
        try:
            target.mkdir(parents=True, exist_ok=True)
            for own in _FILES_OF_A_RUN:
                if (store.folder / own).exists():
                    (store.folder / own).replace(target / own)
        except OSError as error:
            raise PassingFault(f"Cannot write to {target}: {error.strerror}.") from error
    return target
