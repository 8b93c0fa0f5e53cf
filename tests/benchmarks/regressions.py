"""The public functions against the last release. Run as a script, it times one side."""

import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent))

from commands import RELEASE, released_source
from measuring import Row, correct_digits, essay_model, test_data
from searches import essay_rays, rays_from

import rayprobe
from published import published

_ROUNDS = 3


def _workloads():
    lenet = essay_model().module
    for kind, (x, u) in zip(("M-FGM", "Gaussian"), essay_rays(lenet, 400), strict=True):
        yield f"`margin`, LeNet, {kind}", partial(rayprobe.margin, lenet, x, u)
    for name, count in (("cifar_sigmoid", 40), ("mnist_9_200", 100), ("resnet4b", 8)):
        module, x, _ = published(test_data(), name, count)
        for kind, rays in zip(("M-FGM", "Gaussian"), rays_from(module, x), strict=True):
            yield f"`margin`, `{name}`, {kind}", partial(rayprobe.margin, module, *rays)
    digits, _ = correct_digits(lenet, 128)
    for method in ("deepfool", "best"):
        yield f"`nearest`, LeNet, `{method}`", partial(rayprobe.nearest, lenet, digits, method)
    for name, at in (("madry_tiny", 0.3), ("resnet2b", 2 / 255)):
        module, *data = published(test_data(), name, 50)
        options = {"norm": "linf", "at": at, "samples": "all", "progress": False}
        yield f"`evaluate`, `{name}`", partial(rayprobe.evaluate, module, tuple(data), **options)


def _seconds(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def against_release():
    """The two sides run at the same time, so that they meet the same load."""
    with tempfile.TemporaryDirectory() as folder:
        sides = [
            subprocess.Popen(
                [sys.executable, __file__], env=env, stdout=subprocess.PIPE, cwd=folder
            )
            for env in (os.environ | released_source(folder), os.environ)
        ]
        before, now = (json.loads(side.communicate()[0]) for side in sides)
    for work, seconds in now.items():
        ratio = seconds / before[work]
        baseline = f"Commit {RELEASE}: {before[work]:.2f} s"
        yield Row(work, baseline, f"{seconds:.2f} s", f"{ratio:.2f}×", "At most 1.1×", ratio <= 1.1)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    times = {name: min(_seconds(work) for _ in range(_ROUNDS)) for name, work in _workloads()}
    print(json.dumps(times))
