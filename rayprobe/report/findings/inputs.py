"""Findings about whether the logit gap can stand in for an attack."""

from collections.abc import Iterator

from rayprobe.common.wording import count
from rayprobe.report.subject import Reported


def consistency(run: Reported) -> Iterator[str]:
    for row in run.consistency.head(1).to_dict("records"):
        yield (
            "Kendall's τ between the gap of the top two logits and the nearest boundary is "
            f"{row['tau']:.2f} (95% interval {row['tau_low']:.2f} to {row['tau_high']:.2f}; "
            f"{count(row['n'], 'input')}). At 1, that gap would rank inputs just as the attack "
            "does, for the cost of one pass."
        )
