"""Whole commands: growth with the number of samples, workers, and a deep model's memory."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from measuring import Row, essay_weights

RELEASE = "9445dea"
# A child starts with its parent's peak memory as its own, so a small process stands between.
_LAUNCHER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Cost(NamedTuple):
    seconds: float
    gigabytes: float
    report_megabytes: float


def analyze_cost(*arguments, **options):
    return command_cost("analyze", *arguments, **options)


def command_cost(name, *arguments, cache, **environment):
    with tempfile.TemporaryDirectory() as scratch:
        out = arguments[arguments.index("--out") + 1] if "--out" in arguments else scratch
        command = [sys.executable, "-m", "rayprobe", name, "--quiet", "--out", str(out)]
        environment = {**os.environ, "RAYPROBE_CACHE": cache, **environment}
        start = time.perf_counter()
        printed = subprocess.check_output(
            [sys.executable, "-c", _LAUNCHER, *command, *map(str, arguments)],
            env=environment,
            cwd=scratch,
        )
        seconds = time.perf_counter() - start
        report = sum(page.stat().st_size for page in Path(out).glob("*.html"))
        # Linux counts the peak in kibibytes, and macOS in bytes.
        peak = int(printed) * (1 if sys.platform == "darwin" else 1024)
        return Cost(seconds, peak / 1e9, report / 1e6)


def _lenet(samples, *arguments, **environment):
    model = "--plugin", "lenet_mnist", "--weights", essay_weights()
    return analyze_cost(*model, "--samples", samples, *arguments, **environment)


def scale():
    with tempfile.TemporaryDirectory() as cache:
        first = _lenet(500, cache=cache)
        # With the probes cached, fitting them hides nothing of the growth.
        small, large = _lenet(500, cache=cache), _lenet(5000, cache=cache)
    time_ratio, memory_ratio = large.seconds / small.seconds, large.gigabytes / small.gigabytes
    yield Row(
        "Ten times the samples: time",
        f"500: {small.seconds:.0f} s ({first.seconds:.0f} s with fitting)",
        f"5,000: {large.seconds:.0f} s",
        f"{time_ratio:.1f}×",
        "At most 11×",
        time_ratio <= 11,
    )
    yield Row(
        "Ten times the samples: peak memory",
        f"500: {small.gigabytes:.2f} GB",
        f"5,000: {large.gigabytes:.2f} GB, report {large.report_megabytes:.1f} MB",
        f"{memory_ratio:.2f}×",
        "At most 1.3×, report under 15 MB",
        memory_ratio <= 1.3 and large.report_megabytes < 15,
    )


def workers():
    with tempfile.TemporaryDirectory() as cache:
        _lenet(8, cache=cache)
        one, two = (
            _lenet("all", "--workers", count, cache=cache, OMP_NUM_THREADS="1") for count in (1, 2)
        )
    yield Row(
        "Two single-threaded workers, 10,000 digits",
        f"One: {one.seconds:.0f} s",
        f"Two: {two.seconds:.0f} s",
        f"{one.seconds / two.seconds:.2f}×",
        "1.7×",
        one.seconds / two.seconds >= 1.7,
    )


def released_source(folder):
    """Unpacks the last release there, and gives the variable that makes Python import it."""
    archive = subprocess.check_output(
        ["git", "archive", RELEASE, "rayprobe", "plugins"], cwd=Path(__file__).parents[2]
    )
    subprocess.run(["tar", "x", "-C", folder], input=archive, check=True)
    return {"PYTHONPATH": os.pathsep.join([folder, f"{folder}/plugins"])}


def against_release_on(work, arguments, most, command="analyze"):
    """Each side fits its own probes."""
    with tempfile.TemporaryDirectory() as old, tempfile.TemporaryDirectory() as cache:
        before = command_cost(command, *arguments, cache=old, **released_source(old))
        now = command_cost(command, *arguments, cache=cache)
    return Row(
        work,
        f"Commit {RELEASE}: {before.seconds:.0f} s",
        f"{now.seconds:.0f} s, {now.gigabytes:.2f} GB, report {now.report_megabytes:.1f} MB",
        f"{now.seconds / before.seconds:.2f}× the time",
        f"At most {most}×, under 4 GB",
        now.seconds <= most * before.seconds and now.gigabytes < 4,
    )


def lenet_run():
    yield against_release_on("LeNet's default run", ("--plugin", "lenet_mnist"), 0.6)
