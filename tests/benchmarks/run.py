"""Measures what docs/performance.md reports: `python tests/benchmarks/run.py [NAME ...]`."""

import argparse
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent))  # The tests' own models.

import certifying
import commands
import deep
import generating
import ladders
import monitoring
import regressions
import robustness
import searches
import smoothing
import stressing
import torch
import zoo

_ALL = (
    *(searches.margins, ladders.scan, searches.deepfool, searches.best, ladders.probes),
    *(deep.deep_margins, deep.resnet_proofs, robustness.best_linf, robustness.autoattack),
    *(
        robustness.autoattack_fresh,
        robustness.low_precision,
        robustness.attack_passes,
        robustness.best_l1,
        certifying.certified_counts,
        certifying.true_count,
        certifying.plain_bounds,
        certifying.exact_radii,
        smoothing.smoothing,
        monitoring.monitor,
        ladders.resnet_scan,
        commands.lenet_run,
        zoo.resnet_passes,
        zoo.resnet_budget,
        zoo.convnext_run,
        zoo.vit_run,
        zoo.evaluate_calls,
        zoo.growth,
        stressing.stress_passes,
        stressing.first_flips,
        stressing.several_models,
        generating.generating,
        generating.generated_agreement,
        commands.scale,
        commands.workers,
        regressions.against_release,
    ),
)
BENCHMARKS = {benchmark.__name__: benchmark for benchmark in _ALL}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of: {', '.join(BENCHMARKS)}")
    names = parser.parse_args().names or list(BENCHMARKS)
    if unknown := set(names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark {unknown.pop()!r}")
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads\n")
    print("| Work | Baseline | rayprobe | Ratio | Target | Met |\n|---|---|---|---|---|---|")
    for name in names:
        for *cells, met in BENCHMARKS[name]():
            print(f"| {' | '.join(cells)} | {'yes' if met else 'no'} |", flush=True)
