"""What a run and a comparison show in a notebook's cell."""

from dataclasses import dataclass
from html import escape

from rayprobe.common.display import as_html
from rayprobe.report import findings, terminal
from rayprobe.report.subject import Reported

_HEIGHT = 860  # In pixels. The explorer fits in it.


def of_run(run: Reported) -> str:
    doubts = [*findings.sentences(run, findings.WARNINGS), *findings.sentences(run, findings.NOTES)]
    threat = [] if run.is_stress else [run.units.definition()]
    shown = [as_html(table, [note]) for table, note in terminal.main_tables(run) if len(table)]
    paragraphs = [f"<p>{escape(text)}</p>" for text in (*threat, *doubts)]
    return "".join([f"<p><b>{escape(run.record.model.name)}</b></p>", *shown, *paragraphs])


@dataclass(frozen=True, repr=False)
class InACell:
    """A page in a frame of its own, so that it and the notebook cannot disturb one another."""

    page: bytes

    def __repr__(self) -> str:
        return "The explorer. It shows in a notebook; elsewhere, open the run's report."

    def _repr_html_(self) -> str:
        return (
            f'<iframe sandbox="allow-scripts allow-downloads" width="100%" height="{_HEIGHT}" '
            f'style="border: 0" srcdoc="{escape(self.page.decode())}"></iframe>'
        )
