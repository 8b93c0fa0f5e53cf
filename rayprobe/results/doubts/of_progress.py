"""Doubts that come from when and how far a run was made."""

from collections.abc import Iterator

from rayprobe.common.doubts import Doubt
from rayprobe.common.wording import count, listed
from rayprobe.results.reading import Results
from rayprobe.schema.records import Stage

_WHAT_A_STAGE_GIVES = {
    Stage.MARGINS: "have their margins",
    Stage.ATTACKS: "have been attacked",
    Stage.LAYERS: "have been read layer by layer",
    Stage.CERTIFICATES: "have been tried for a certificate",
}


def partial(results: Results) -> Iterator[Doubt]:
    if results.stopped:
        text = "This run is partial: its proofs were stopped."
        yield Doubt("partial", text, "The same command takes them up again.")
        return
    if results.complete:
        return
    # A stage that comes in several rounds is as far as its last.
    done = {step.stage: number for step, number in results.inputs_done.items()}
    progress = []
    for stage, what in _WHAT_A_STAGE_GIVES.items():
        if stage is Stage.LAYERS and not results.taps:
            what = "have had their whole rays scanned"
        if stage in done and results.record.has_work_in(stage):
            progress.append(f"{done[stage]:,} {what}")
    inputs = count(results.record.plan.samples, "input")
    text = f"This run is partial. Of its {inputs}, {listed(progress)}."
    if results.record.has_flat_chunks:
        yield Doubt("partial", f"{text} They are not a random share of the data.")
    else:
        remedy = "They were taken in random order, and the same command carries on."
        yield Doubt("partial", text, remedy)


def earlier_release(results: Results) -> Iterator[Doubt]:
    record = results.record
    if record.has_flat_chunks and record.command == "analyze":
        yield Doubt(
            "earlier-release",
            "An earlier release made this run, and its prover could miss a flip. So the margins "
            "that it proved read as bracketed.",
            "Run it again to prove them.",
            may_flatter=False,
        )
    if record.written_as == 3 and record.attack is not None and record.attack.averaged_draws:
        yield Doubt(
            "earlier-release",
            "An earlier release made this run, and did not look for masked gradients in a random "
            "model.",
            "Run it again.",
        )
