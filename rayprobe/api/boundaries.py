"""`nearest`: how far each input is from any boundary."""

from typing import Any

from torch import nn

from rayprobe.api.batches import Batch, network_for, placed_like
from rayprobe.attacks.aimer import Aimer
from rayprobe.attacks.masking import overshoot
from rayprobe.attacks.nearest import nearest_boundary
from rayprobe.common.errors import warn
from rayprobe.graph.devices import cpu_by_default
from rayprobe.plugging.choices import choose
from rayprobe.plugging.interfaces import Model, References
from rayprobe.plugging.models import as_model
from rayprobe.rays import inputs
from rayprobe.rays.faults import clean_logits
from rayprobe.rays.results import Nearest
from rayprobe.rays.threat_options import build_threat, column_names
from rayprobe.rays.vectors import finite_rows
from rayprobe.schema.settings import BASELINE_ATTACK


@cpu_by_default()
def nearest(
    module: nn.Module | Model,
    x: Batch,
    method: Any = None,
    *,
    norm: str = "l2",
    clip: bool | tuple[Any, Any] = False,
    scale: Batch | None = None,
    mask: Batch | None = None,
    target: int | Batch | None = None,
    **options: Any,
) -> Nearest:
    """An upper bound on each input's distance to the nearest boundary.

    The threat options `norm`, `clip`, `scale`, `mask` and `target` are those of `margin`.

    Args:
        module: Any classifier, or what `load_model` gives. It is left as it was found.
        x: A batch of inputs. `strong` also starts from those of other classes among them.
        method: `best`, the tightest for its time; `strong`, the tightest, which needs no gradient;
            `deepfool`, the quickest, which can overshoot far; `ddn`; or a plugin's attack. The
            default is `best`, or `deepfool` if an option is given that only it has.
        options: `steps` for any method; `overshoot`, `rivals` and `kept_rivals` for `deepfool`;
            `gamma` for `ddn`; `rivals` for `best` and `strong`; `queries` for `strong`.
    """
    model = as_model(module)
    names = column_names(x)
    x = inputs.as_batch(x, "x")
    if method is None:
        method = BASELINE_ATTACK if options.keys() & {"overshoot", "kept_rivals"} else "best"
    attack = choose("attack", (method, options))
    threat = build_threat(
        x.shape,
        model.bounds,
        norm=norm,
        clip=clip,
        scale=scale,
        mask=mask,
        target=target,
        names=names,
    )
    with network_for(model, x, threat) as network:
        clean = clean_logits(network, x)
        usable = finite_rows(clean).nonzero()[:, 0]
        references = References(x.cpu()[usable], clean[usable].argmax(1), usable.tolist())
        aimer = Aimer(network, model, references=references)
        found = nearest_boundary(aimer, threat, attack, x, clean, range(len(x)))
        if attack.name == BASELINE_ATTACK and (factor := overshoot(aimer, threat, x, found)):
            warn(
                "DeepFool has overshot, so its distances are too long: on one of these inputs, by "
                f'a factor of at least {factor:.1f}. Use method="best".'
            )
        return placed_like(x, found)
