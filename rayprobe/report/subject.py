"""The run that a summary or a page reports on."""

from functools import cached_property

import pandas as pd

from rayprobe.common.doubts import Doubt
from rayprobe.report.numbers import Row
from rayprobe.report.units import Units
from rayprobe.results import corruptions, robustness
from rayprobe.results.doubts import doubts_about
from rayprobe.results.growth import growth_table
from rayprobe.results.inputs import consistency
from rayprobe.results.reading import Results
from rayprobe.results.statistics import Statistics
from rayprobe.schema.outcomes import Status


class Reported:
    """A run's results, with all that more than one finding, table or figure derives from them."""

    def __init__(self, results: Results) -> None:
        self.results = results
        self.record = results.record
        self.settings = results.settings
        self.statistics = Statistics(results)
        self.units = Units(results)
        self.is_stress = bool(results.curves)
        self.is_evaluation = self.record.command == "evaluate"

    @cached_property
    def doubts(self) -> list[Doubt]:
        return doubts_about(self.results)

    @cached_property
    def ranked(self) -> list[Row]:
        """The statistics of each direction, the best aimed first."""
        table = self.statistics.by_direction.sort_values("median", kind="stable")
        return list(table.to_dict("records"))

    @property
    def ranked_with_rays(self) -> list[Row]:
        return [row for row in self.ranked if row["rays"]]

    @cached_property
    def population(self) -> robustness.Population:
        return robustness.attacked_population(self.results)

    @property
    def has_robust_accuracy(self) -> bool:
        return robustness.has_robust_accuracy(self.results) and len(self.population.counted) > 0

    @cached_property
    def budgets(self) -> list[float]:
        """Those of its table of robust accuracy."""
        if not self.has_robust_accuracy:
            return []
        return robustness.default_budgets(self.results)

    @cached_property
    def counted(self) -> pd.DataFrame:
        """The inputs that a stress test's accuracies are shares of."""
        return corruptions.counted_inputs(self.results).counted

    @cached_property
    def corruption_accuracy(self) -> pd.DataFrame:
        return corruptions.accuracy(self.results)

    @cached_property
    def by_corruption(self) -> pd.DataFrame:
        return corruptions.by_corruption(self.results)

    @cached_property
    def growth(self) -> pd.DataFrame:
        """At the taps where clean inputs differ."""
        return growth_table(self.results).dropna(subset="moved")

    @cached_property
    def consistency(self) -> pd.DataFrame:
        """Empty if there are too few inputs to rank."""
        return consistency(self.results, [eps for eps in self.budgets if eps]).dropna(subset="tau")

    def robust_row(self, eps: float, attack: str | None = None) -> Row:
        """Under one attack, or else the worst case."""
        inputs = self.population.counted
        if attack is not None:
            inputs = robustness.under_attack(inputs, attack)
        return robustness.row(inputs, eps, self.population.number_left_out)

    @cached_property
    def faults(self) -> pd.DataFrame:
        """The rays that have a reason to give, or without rays the inputs."""
        if not self.results.directions:
            inputs = self.results.inputs.dropna(subset="reason")
            columns = {"file": inputs.path.fillna(""), "why": inputs.reason}
            return pd.DataFrame({"sample": inputs["sample"], **columns})
        rays = self.results.rays.dropna(subset="reason").drop_duplicates(["sample", "reason"])
        return pd.DataFrame(
            {
                "sample": rays["sample"],
                "file": rays.path.fillna(""),
                "direction": rays.direction.where(rays.status != Status.UNREADABLE, ""),
                "status": rays.status,
                "why": rays.reason,
            }
        )
