"""What a run on a zoo model costs, in passes, and what batching and growing save."""

import os
import shutil
import tempfile
import time
from pathlib import Path

import torch
from commands import against_release_on, analyze_cost
from measuring import Row, correct_digits, counting_passes, essay_model, essay_weights, test_data

import rayprobe

_RESNET = "resnet18.a1_in1k"


def _on_imagenette(name):
    return "--plugin", "timm", "--model", name, "--data", test_data() / "imagenette"


def _seconds_per_pass(module):
    """One picture of a plain batched forward pass, at the best of three batch sizes."""
    times = []
    with torch.inference_mode():
        for size in (4, 8, 16):
            batch = torch.rand(size, 3, 224, 224)
            module(batch)
            start = time.perf_counter()
            for _ in range(48 // size):
                module(batch)
            times.append((time.perf_counter() - start) / 48)
    return min(times)


def resnet_passes():
    """Set RAYPROBE_KEEP to a new folder to keep the run."""
    module = rayprobe.load_model("timm", _RESNET).module.eval()
    with tempfile.TemporaryDirectory() as folder:
        out = Path(os.environ.get("RAYPROBE_KEEP", f"{folder}/run"))
        out.mkdir()  # A folder that is there would be resumed, and not timed.
        before = _seconds_per_pass(module)
        start = time.time()
        cost = analyze_cost(*_on_imagenette(_RESNET), "--out", out, cache=f"{folder}/cache")
        one_pass = (before + _seconds_per_pass(module)) / 2
        first = ((out / "stages/margins/00000.npz").stat().st_mtime - start) / one_pass
        run = rayprobe.load(out)
        rays = run.rays.query("direction == 'mfgm' and status == 'crossed'")
    whole = cost.seconds / one_pass
    unit = f"A pass: {1000 * one_pass:.0f} ms"
    yield Row(
        "ResNet-18: first stored margin", unit, f"{first:,.0f} passes", "", "700", first <= 700
    )
    ours = f"{whole:,.0f} passes, {cost.seconds:.0f} s, {cost.gigabytes:.2f} GB"
    most = 4000 if run.info["plan"]["search_precision"] == "low" else 5500
    is_met = whole <= most and cost.gigabytes <= 2
    yield Row("ResNet-18: default run", unit, ours, "", f"{most:,} within 2 GB", is_met)
    nearest = rays.isotropic_margin.median()
    ours = f"{len(rays)} M-FGM rays, median {rays.margin.median():.3f}, nearest {nearest:.4f}"
    is_met = (len(rays), round(rays.margin.median(), 3)) == (36, 0.227) and nearest < 0.1585
    yield Row("ResNet-18: results", "", ours, "", "36, 0.227, at most 0.158", is_met)


def resnet_budget():
    threat = "--no-curve", "--norm", "linf", "--at", "0.25/255"
    arguments = (*_on_imagenette(_RESNET), *threat)
    yield against_release_on("ResNet-18 at L∞ 0.25/255", arguments, 0.5, command="evaluate")


def convnext_run():
    yield against_release_on("ConvNeXt atto", _on_imagenette("convnext_atto.d2_in1k"), 0.6)


def vit_run():
    name = "vit_tiny_patch16_224.augreg_in21k_ft_in1k"
    yield against_release_on("ViT-Ti", _on_imagenette(name), 0.6)


def evaluate_calls():
    """A call is one forward pass of a batch, of the module or of its recorded graph."""
    model = essay_model()
    data = correct_digits(model.module, 1000)
    with counting_passes() as passes:
        rayprobe.evaluate(model, data, samples="all", norm="linf", at=0.05, progress=False)
    count = passes.calls
    yield Row("`evaluate` on 1,000 digits", "", f"{count:,} calls", "", "3,000", count <= 3000)


def growth():
    lenet = "--plugin", "lenet_mnist", "--weights", essay_weights()
    with tempfile.TemporaryDirectory() as folder:
        cache = f"{folder}/cache"
        whole = analyze_cost(*lenet, "--samples", 300, "--out", f"{folder}/fresh", cache=cache)
        shutil.rmtree(cache)
        analyze_cost(*lenet, "--samples", 240, "--out", f"{folder}/grown", cache=cache)
        grown = analyze_cost(*lenet, "--samples", 300, "--out", f"{folder}/grown", cache=cache)
        fresh_rays, grown_rays = (rayprobe.load(f"{folder}/{n}").rays for n in ("fresh", "grown"))
    ratio = grown.seconds / whole.seconds
    gaps = {
        column: float((grown_rays[column] / fresh_rays[column] - 1).abs().max())
        for column in ("margin", "isotropic_margin")
    }
    yield Row(
        "Growing 240 digits to 300",
        f"A fresh run: {whole.seconds:.0f} s",
        f"{grown.seconds:.0f} s; margins differ by {gaps['margin']:.0e} at most, and nearest "
        f"boundaries by {gaps['isotropic_margin']:.0e}",
        f"{ratio:.2f}×",
        "Under 0.5×",
        ratio < 0.5,
    )
