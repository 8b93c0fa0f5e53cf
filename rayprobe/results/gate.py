"""Decides whether a run is known to reach a robust accuracy. `--fail-under` asks this."""

from collections.abc import Sequence

from rayprobe.common.errors import RayprobeError
from rayprobe.results import robustness
from rayprobe.results.doubts import doubts_about
from rayprobe.results.reading import Results


def reasons_to_fail(results: Results, least_share: float, budgets: Sequence[float]) -> list[str]:
    """Empty if it passes. A figure that is too low is said first, and then every doubt."""
    if not 0 <= least_share <= 1:
        raise RayprobeError(f"The gate takes a share from 0 to 1, not {least_share}.")
    if not budgets:
        raise RayprobeError("The gate needs a budget. Run with --at.")
    reasons = []
    table = robustness.table(results, budgets).sort_values("accuracy", na_position="first")
    worst = table.iloc[0]
    if not worst.accuracy >= least_share or not worst.correct:
        reasons.append(
            f"{worst.robust:.0f} of {worst.n:.0f} inputs are robust at "
            f"ε = {worst.eps:.4g}, which is under {least_share:g}."
        )
    return reasons + [str(doubt) for doubt in doubts_about(results) if doubt.may_flatter]
