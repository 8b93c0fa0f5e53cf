"""What a run found, in plain words.

A finding is a function that yields its sentences, or none if the run does not support it. The page
and the terminal choose from the same ones.
"""

from collections.abc import Callable, Iterable

from rayprobe.report import corruptions
from rayprobe.report.findings import cautions, growth, inputs, layers, margins, robustness, trust
from rayprobe.report.subject import Reported

Finding = Callable[[Reported], Iterable[str]]

WARNINGS: list[Finding] = [cautions.may_flatter]
NOTES: list[Finding] = [cautions.other_doubts, cautions.no_flip_found, cautions.first_faults]
FACTS: list[Finding] = [cautions.how_it_was_read]
PRIVACY: list[Finding] = [cautions.privacy]
THREAT: list[Finding] = [cautions.outside_the_range]

HEADLINE: list[Finding] = [robustness.nearest]
ACCURACY: list[Finding] = [robustness.clean_accuracy, robustness.at_budgets]
TWO_INTERVALS: list[Finding] = [robustness.two_intervals]
WEAKEST: list[Finding] = [robustness.weakest_class]
UPPER_BOUND: list[Finding] = [trust.certificates, trust.upper_bound]
GUARANTEES: list[Finding] = [trust.guarantees]
LINEARITY: list[Finding] = [trust.linearity]
DIRECTIONS: list[Finding] = [
    margins.by_direction,
    margins.pairs,
    margins.anisotropy,
    margins.clipping,
    margins.left_out,
]
GROWTH: list[Finding] = [growth.by_layer]
CONSISTENCY: list[Finding] = [inputs.consistency]
PROBES: list[Finding] = [layers.probes]
LAYERS: list[Finding] = [layers.where_it_changes]

STRESS_HEADLINE: list[Finding] = [robustness.clean_accuracy, corruptions.lowest_accuracy]
BREAKING_POINTS: list[Finding] = [corruptions.easiest_features, corruptions.breaking_points]
CURVE_GUARANTEES: list[Finding] = [corruptions.guarantees]

BRIEF_STRESS: list[Finding] = [*STRESS_HEADLINE, *BREAKING_POINTS, *CURVE_GUARANTEES]
BRIEF_EVALUATION: list[Finding] = [*TWO_INTERVALS, *HEADLINE, *WEAKEST, *UPPER_BOUND]
BRIEF_ANALYSIS: list[Finding] = [
    robustness.clean_accuracy,
    *HEADLINE,
    *WEAKEST,
    trust.certificates,
    *GUARANTEES,
    growth.first_finding,
    layers.first_finding,
]


def sentences(run: Reported, findings: Iterable[Finding]) -> list[str]:
    return [sentence for finding in findings for sentence in finding(run)]
