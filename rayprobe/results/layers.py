"""Statistics of where in the network a run's rays lose the right class, and gain a wrong one."""

from functools import cached_property

import numpy as np
import pandas as pd

from rayprobe.probes.readability import READABLE
from rayprobe.results.intervals import median_estimate, share_estimate
from rayprobe.results.measures import depth_rows, measured, share
from rayprobe.results.reading import Results
from rayprobe.schema.outcomes import Status

# A tap's crossing is interpolated, so it is early only below this multiple of the margin.
_CLEARLY_EARLY = 0.99


class LayerStatistics:
    """Each table is over the rays whose layers have been read."""

    def __init__(self, results: Results) -> None:
        self._results = results
        self._taps = results.taps
        read = measured(results.rays).dropna(subset="crossings")
        self._rays = {name: read[read.direction == name] for name in results.directions}
        self._crossed: dict[str, pd.DataFrame] = {}
        if self._taps:
            for name, rays in self._rays.items():
                self._crossed[name] = rays[rays.status == Status.CROSSED]

    def _left_out(self, rays: pd.DataFrame) -> dict[str, int]:
        return {"left_out": len(self._results.inputs) - rays["sample"].nunique()}

    @cached_property
    def depth(self) -> pd.DataFrame:
        rows = []
        for name, rays in self._rays.items():
            censored = np.isinf(rays.margin)
            for row in depth_rows(self._results.depths[rays.index], share(censored)):
                rows.append({"direction": name, **row, **self._left_out(rays[~censored])})
        return pd.DataFrame(rows)

    @cached_property
    def tap_crossings(self) -> pd.DataFrame:
        """Where each probe loses the right class, as a multiple of the ray's margin.

        Rays on which the probe is wrong from the start have nothing to lose, and are left out. So
        are those whose two classes it cannot read.
        """
        rows = []
        for name, crossed in self._crossed.items():
            for tap in self._taps:
                reads = crossed[f"reads_{tap}"]
                right = crossed[(crossed[f"crossing_{tap}"] > 0) & ~(reads < READABLE)]
                ratios = right[f"crossing_{tap}"] / right.margin
                rows.append(
                    {
                        "direction": name,
                        "tap": tap,
                        "rays": len(right),
                        "early": share(ratios < 1),
                        "unreadable": share(reads.dropna() < READABLE),
                        **median_estimate(ratios, right["sample"]).columns("ratio"),
                        **self._left_out(right),
                    }
                )
        return pd.DataFrame(rows)

    @cached_property
    def first_loss(self) -> pd.DataFrame:
        """Ray by ray, the first readable probe to lose the right class. An exact tap has none.

        `unreadable` is the share of rays that no probe can read, and `wrong_at_start` the share on
        which every readable probe is wrong about the clean input. Neither has a first loss.
        """
        fitted = [tap for tap in self._taps if tap not in self._results.exact_taps]
        rows = []
        for name, crossed in self._crossed.items():
            crossings = crossed[[f"crossing_{tap}" for tap in fitted]].to_numpy(float)
            is_readable = crossed[[f"reads_{tap}" for tap in fitted]].to_numpy(float) >= READABLE
            has_a_say = is_readable & (crossings > 0)
            has_a_loss = has_a_say.any(1)
            told = crossed.iloc[np.flatnonzero(has_a_loss)]
            first = crossings.min(1, where=has_a_say, initial=np.inf)[has_a_loss] / told.margin
            rows.append(
                {
                    "direction": name,
                    "rays": len(told),
                    "unreadable": share(pd.Series(~is_readable.any(1))),
                    **median_estimate(first, told["sample"]).columns("ratio"),
                    **share_estimate(first < _CLEARLY_EARLY, told["sample"]).columns("early"),
                    "wrong_at_start": share(pd.Series(is_readable.any(1) & ~has_a_loss)),
                    **self._left_out(told),
                }
            )
        return pd.DataFrame(rows)

    @cached_property
    def formation(self) -> pd.DataFrame:
        """The share of crossed rays whose new class is first read at each tap, and then holds.

        `no_earlier` is the share of those on which the tap before could be read, and disagreed.
        """
        rows = []
        for name, crossed in self._crossed.items():
            rays = crossed.dropna(subset=f"reads_{self._taps[0]}")
            for tap in self._taps:
                forms_here = rays.forms_at == tap
                rows.append(
                    {
                        "direction": name,
                        "tap": tap,
                        "rays": len(rays),
                        **share_estimate(forms_here, rays["sample"]).columns("share"),
                        "no_earlier": share(rays.forms_no_earlier[forms_here]),
                        "unreadable": share(rays[f"reads_{tap}"] < READABLE),
                        **self._left_out(rays),
                    }
                )
        return pd.DataFrame(rows)
