"""Proofs in deep and smooth networks."""

import resource
import warnings

import torch
from measuring import Row, bare_speed, race, test_data
from searches import plain_margins, rays_from

import rayprobe
from published import published
from rayprobe.data.sources import as_data

_RESNET_RAYS, _LONGEST = 10, 0.15


def deep_margins():
    warnings.simplefilter("ignore", rayprobe.RayprobeWarning)
    for name in ("resnet4b", "mnist_9_200", "cifar_sigmoid"):
        module, inputs, _ = published(test_data(), name, 100)
        for kind, most, (x, u) in zip(
            ("M-FGM", "Gaussian"), (3, 10), rays_from(module, inputs), strict=True
        ):
            (theirs, ours), (_, found) = race(
                lambda module=module, x=x, u=u: plain_margins(module, x, u),
                lambda module=module, x=x, u=u: rayprobe.margin(module, x, u),
            )
            proved = found.guarantee.count("proved")
            yield Row(
                f"`{name}`, 100 {kind} rays",
                f"Grid and bisection: {theirs:.2f} s",
                f"{ours:.2f} s, {proved} proved",
                f"{ours / theirs:.1f}× the time",
                f"All proved, in at most {most}×",
                ours <= most * theirs and proved == 100,
            )


def resnet_proofs():
    """The first rays whose margins are short, since the cost grows with the margin."""
    model = rayprobe.load_model("timm", "resnet18.a1_in1k")
    module, split = (
        model.module.requires_grad_(False),
        as_data(test_data() / "imagenette", model).analysed,
    )
    # One picture at a time, so that autograd does not set the peak of memory.
    aimed = [rays_from(module, split.read(index)[None])[0] for index in range(0, split.size, 3)]
    x, u = map(torch.cat, zip(*aimed, strict=True))
    located = rayprobe.margin(module, x, u, _LONGEST, budget=0).distance
    rows = located.isfinite().nonzero()[:_RESNET_RAYS, 0]
    bare, _ = bare_speed(module, x[0], (1, 2, 4, 8), 128)
    passes, proved, agree = 0, 0, 0
    for row in rows.tolist():
        (unit, seconds), (_, found) = race(
            bare,
            lambda row=row: rayprobe.margin(module, x[[row]], u[[row]], 1, prove="always"),
            rounds=1,
        )
        passes, proved = passes + 128 * seconds / unit, proved + (found.guarantee == ["proved"])
        agree += bool(abs(found.distance - located[row]) <= 1e-4)
    cost, gigabytes = (
        0.2 * passes / float(located[rows].sum()),
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6,
    )
    yield Row(
        f"ResNet-18, {len(rows)} M-FGM rays of {located[rows].min():.3f} to "
        f"{located[rows].max():.3f}",
        f"`located` was right on {agree}",
        f"{proved} proved, peak of {gigabytes:.1f} GB",
        f"{cost:,.0f} bare passes per 0.2 of ε",
        "At most 4,000, under 4 GB",
        cost <= 4000 and proved == len(rows) and gigabytes < 4,
    )
