"""Doubts about a stress test's pictures, and about setting its figures beside a benchmark's."""

from collections.abc import Iterator

from rayprobe.common.doubts import Doubt
from rayprobe.common.wording import count, listed
from rayprobe.results.reading import Results
from rayprobe.schema.benchmarks import IMAGENET_C, IMAGENET_CLASSES, KINDS


def declared(results: Results) -> Iterator[Doubt]:
    for plan in results.curves.values():
        if plan.note:
            yield Doubt("corruption", plan.note, may_flatter=False)


def failures(results: Results) -> Iterator[Doubt]:
    failed = {sample for (sample, _, _), record in results.severities.items() if record.error}
    if failed:
        text = (
            f"A corruption failed on {count(len(failed), 'input')}, which count as wrong under it."
        )
        yield Doubt("failed", text, may_flatter=False)


def benchmark(results: Results) -> Iterator[Doubt]:
    plans = [plan for plan in results.curves.values() if plan.benchmark]
    if generated := {str(plan.benchmark) for plan in plans if not plan.is_published}:
        yield Doubt(
            "generated",
            f"The pictures of {listed(sorted(generated))} were generated here, so the figures "
            "differ from those on its published files.",
            "`--corrupted DIR` reads those.",
            may_flatter=False,
        )
    present = results.record.data.classes_present
    if any(plan.benchmark == IMAGENET_C for plan in plans) and present != IMAGENET_CLASSES:
        text = f"The data has {present or 0:,} of ImageNet's 1,000 classes, so there is no mCE."
        yield Doubt("some-classes", text, may_flatter=False)


def missing_files(results: Results) -> Iterator[Doubt]:
    plans = [plan for plan in results.curves.values() if plan.is_published]
    if not plans:
        return
    gaps = [kind for kind in KINDS if kind not in results.curves]
    for plan in plans:
        gaps += [f"{plan.corruption} at severity {severity}" for severity in plan.missing]
    if gaps:
        yield Doubt(
            "missing-files",
            f"These parts of the benchmark were not measured, so it has no mean: {listed(gaps)}.",
            "Unpack them, or say that the rest will do with `--accept missing-files`.",
        )
