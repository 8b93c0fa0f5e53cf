"""Writes again those of a run's tables that were cut off, as by a copy that stopped halfway."""

from rayprobe.common.errors import warn
from rayprobe.common.faults import PassingFault
from rayprobe.report import papers
from rayprobe.report.subject import Reported
from rayprobe.results import robustness
from rayprobe.results.spreadsheets import as_csv
from rayprobe.store.folder import TABLE, Store


def mend_tables(run: Reported) -> None:
    """Only a file that is a beginning of its table is touched, so that a user's edits stay."""
    store = run.results.store
    if (store.folder / TABLE).is_file():
        _mend(store, TABLE, as_csv(run.results.rays))
    present = [name for name in papers.FILES if (store.folder / name).is_file()]
    if present and robustness.has_robust_accuracy(run.results):
        for name, content in papers.files_of(run).items():
            if name in present:
                _mend(store, name, content)


def _mend(store: Store, name: str, whole: bytes) -> None:
    path = store.folder / name
    present = path.read_bytes()
    if present == whole or not whole.startswith(present):
        return
    try:
        store.write(name, whole)
    except PassingFault as fault:
        warn(f"{path} is cut off. {fault}")
    else:
        warn(f"{path} was cut off, and is written again.")
