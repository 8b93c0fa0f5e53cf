"""The generated kinds of ImageNet-C against a peer: `pip install imagecorruptions-imaug`."""

import math
import statistics
import time

import numpy as np
import torch
from measuring import Row, test_data
from PIL import Image

import rayprobe
from rayprobe_standard.benchmark import imagenet_c

_PEER = "imagecorruptions-imaug"
_SEVERITIES = range(1, 6)
_MOST_ERRORS = 3  # Standard errors. Two would fail by chance, among 90 comparisons.


def _model_and_pictures(per_class):
    """The pictures are in whole grey levels, as the peer takes bytes."""
    model = rayprobe.load_model("timm", "resnet18.a1_in1k")
    classes = sorted((test_data() / "imagenette" / "val").iterdir())
    files = [file for folder in classes for file in sorted(folder.iterdir())[:per_class]]
    x = torch.stack([model.prepare_image(Image.open(file).convert("RGB")) for file in files])
    labels = torch.tensor([model.class_aliases[file.parent.name] for file in files])
    return model.module.eval(), (255 * x).round() / 255, labels


def _ours(kind, x, severity):
    strength = torch.full((len(x),), kind.strengths[severity - 1])
    if not kind.random:
        return kind.function(x, strength).clamp(0, 1)
    seeds = range(severity * len(x), (severity + 1) * len(x))
    generators = [torch.Generator().manual_seed(seed) for seed in seeds]
    return kind.function(x, strength, generators).clamp(0, 1)


def _peers(kind, arrays, severity):
    import imagecorruptions

    return [imagecorruptions.corrupt(array, severity, kind.name) for array in arrays]


def _as_arrays(x):
    return (255 * x).round().byte().permute(0, 2, 3, 1).contiguous().numpy()


def _seconds(side, kind, pictures):
    """Of the processor, for one picture at one severity."""
    for severity in _SEVERITIES:
        side(kind, pictures[:1], severity)  # The peer compiles, and we fill tables.
    start = time.process_time()
    for severity in _SEVERITIES:
        side(kind, pictures, severity)
    return (time.process_time() - start) / len(_SEVERITIES) / len(pictures)


def generating():
    """Run it with OMP_NUM_THREADS=1. The sides take turns by kind, so that drift hits both."""
    import cv2

    cv2.setNumThreads(1)
    _, x, _ = _model_and_pictures(per_class=1)
    arrays = _as_arrays(x)
    ours = peers = 0
    for kind in imagenet_c(x.shape[1:]):
        ours += _seconds(_ours, kind, x)
        peers += _seconds(_peers, kind, arrays)
    yield Row(
        "All 15 kinds of ImageNet-C, for a picture of 224 px",
        f"{_PEER}: {1000 * peers:.0f} ms",
        f"{1000 * ours:.0f} ms",
        f"{peers / ours:.1f}×",
        "5×",
        peers / ours >= 5,
    )


def _errors_apart(ours, peers):
    """The mean of the paired differences, in standard errors."""
    gaps = (ours - peers).tolist()
    if not any(gaps):
        return 0
    return abs(statistics.mean(gaps)) / statistics.stdev(gaps) * math.sqrt(len(gaps))


def generated_agreement():
    """The random kinds, by ResNet-18's accuracy and by the mean absolute change in grey levels.

    The peer's elastic transform is not the benchmark's, and is expected to differ. Its glass blur
    also truncates to bytes halfway, which adds a tenth of a grey level to the change.
    """
    module, x, labels = _model_and_pictures(per_class=3)
    arrays = _as_arrays(x)
    np.random.seed(0)  # The peer's glass blur and impulse noise seed themselves.

    def measured(changed):
        with torch.inference_mode():
            logits = torch.cat([module(batch) for batch in changed.split(10)])
        return {
            "accuracy, %": 100.0 * (logits.argmax(1) == labels),
            "change": 255 * (changed - x).abs().mean((1, 2, 3)),
        }

    for kind in imagenet_c(x.shape[1:]):
        if not kind.random:
            continue
        ours, peers = [], []
        for severity in _SEVERITIES:
            # Truncated to bytes, as the peer's are.
            ours.append(measured((255 * _ours(kind, x, severity) + 1e-3).floor() / 255))
            stacked = torch.from_numpy(np.stack(_peers(kind, arrays, severity)))
            peers.append(measured(stacked.permute(0, 3, 1, 2) / 255))
        for figure in ours[0]:
            pairs = zip(ours, peers, strict=True)
            apart = max(_errors_apart(our[figure], peer[figure]) for our, peer in pairs)
            yield Row(
                f"{kind.name}: {figure}",
                " ".join(f"{one[figure].mean():.1f}" for one in peers),
                " ".join(f"{one[figure].mean():.1f}" for one in ours),
                f"{apart:.1f} standard errors at most",
                str(_MOST_ERRORS),
                apart <= _MOST_ERRORS,
            )
