"""Every default that depends on the size of the model, in one table."""

from dataclasses import dataclass, replace

LARGE_FROM_UNITS = 500_000
"""Past this many units for one input, a pass costs milliseconds, and the model counts as large."""

MOST_COUNT = 10**6
"""The limit on every count that a user can set: cells, steps and batches."""

PROOF_CELLS = 500
"""The cells that a proof may spend on each crossing. A ray through LeNet takes about twenty."""

# What branching may spend on one input, in units that take two cores about a second.
WORK_FOR_A_RADIUS = 2.0
WORK_FOR_BUDGETS = 10.0

AVERAGED_DRAWS = 20
"""Of a random model, for each of its gradients. It is AutoAttack's number."""

JUDGED_DRAWS = 100
"""Of a random model, on which each point is judged. Their noise is small beside that of inputs."""

# Of randomised smoothing, as in Cohen et al. (2019).
CHOOSING_DRAWS = 100
MOST_DRAWS = 100_000
ALPHA = 0.001


@dataclass(frozen=True, kw_only=True)
class Defaults:
    """How much work each part of the engine does, unless the user says otherwise.

    Attributes:
        is_large: Whether its time goes to arithmetic, and not to calls.
        samples: The inputs that a run analyses.
        probe_samples: The inputs that probes are fitted on.
        held_out_inputs: The clean inputs on which the model and its probes are scored.
        range_inputs: The inputs from which each direction's range is found.
        masking_inputs: The inputs that are tried for masked gradients.
        jacobian_inputs: The inputs on which the analytic Jacobian is checked.
        references: The other inputs that those checks may start from.
        growth_inputs: The clean inputs between which each tap's usual distance is measured.
        repeats: How often a model is asked the same question, to see whether it is random.
        wave_inputs: The most inputs that go through one stage before any goes on to the next.
        inputs_per_costly_proof: The size of a chunk when every ray must be proved. A proof on a
            large model takes minutes, and a finished one should not be lost.
        groups_at_once: How many batches of rays are measured together.
        margin_grid: The points of the grid on which `margin` looks for a flip.
        run_grid: The same for a run.
        dense_ladders: Whether a ray's layers are read on that grid, and at all multiples of its
            margin. Otherwise they are read at ten points that are placed by the margin.
        label_effort: The share of its usual steps that `best` takes from a misclassified input to
            its label. With a fifth, CIFAR networks' median distances were within 2% of the least.
        later_crossings_within: The share of ε to which crossings just past the margin are narrowed.
            At 0 they get the margin's tolerance.
        solved_within: The share of the tolerance to which float64 narrows a located margin. A
            large model's kinks are so many and so slight that one secant is enough.
        band_trials: The rays on which bands are tried before they are trusted with a network.
        proves_curves: Whether straight corruptions are proved without being asked.
        planes: The planes that a run maps.
        plane_rays: The rays that `plane` spends.
        plane_rays_in_a_run: The rays that each of a run's planes gets.
        plane_grid: The points of the grid on each of those rays.
        proves_planes: Whether their crossings are proved.
    """

    is_large: bool
    samples: int
    probe_samples: int
    held_out_inputs: int
    range_inputs: int
    masking_inputs: int
    jacobian_inputs: int
    references: int
    growth_inputs: int
    repeats: int
    wave_inputs: int
    inputs_per_costly_proof: int
    groups_at_once: int
    margin_grid: int
    run_grid: int
    dense_ladders: bool
    label_effort: float
    later_crossings_within: float
    solved_within: float
    band_trials: int
    proves_curves: bool
    planes: int
    plane_rays: int
    plane_rays_in_a_run: int
    plane_grid: int
    proves_planes: bool


# Chosen on LeNet, so that its default run takes about a minute on one core.
SMALL = Defaults(
    is_large=False,
    samples=500,
    probe_samples=5000,
    held_out_inputs=10_000,
    range_inputs=8,
    masking_inputs=20,
    jacobian_inputs=8,
    references=80,
    growth_inputs=64,
    repeats=12,
    wave_inputs=2048,
    inputs_per_costly_proof=128,
    groups_at_once=128,
    margin_grid=96,
    run_grid=40,
    dense_ladders=True,
    label_effort=0.2,
    later_crossings_within=0.0,
    solved_within=1e-5,
    band_trials=4,
    proves_curves=True,
    planes=4,
    plane_rays=56,
    plane_rays_in_a_run=32,
    plane_grid=48,
    proves_planes=True,
)

# Chosen on ResNet-18, so that its default run takes minutes.
LARGE = Defaults(
    is_large=True,
    samples=50,
    probe_samples=2000,
    held_out_inputs=200,
    range_inputs=6,
    masking_inputs=3,
    jacobian_inputs=1,
    references=8,
    growth_inputs=16,
    repeats=1,
    wave_inputs=64,
    inputs_per_costly_proof=1,
    groups_at_once=4,
    margin_grid=24,
    run_grid=20,
    dense_ladders=False,
    label_effort=0.02,  # One step in every norm.
    later_crossings_within=0.1,
    solved_within=1.001,
    band_trials=1,
    proves_curves=False,
    planes=0,
    plane_rays=16,
    plane_rays_in_a_run=16,
    plane_grid=16,
    proves_planes=False,
)


def defaults_for(units: int) -> Defaults:
    """The defaults for a model whose layers hold this many units for one input."""
    if units > LARGE_FROM_UNITS:
        return LARGE
    return SMALL


_GRID_FOR_A_TABLE = 8


def for_a_table(defaults: Defaults) -> Defaults:
    """Those of `evaluate`, whose rays only check and show what its attack finds."""
    return replace(
        defaults,
        run_grid=_GRID_FOR_A_TABLE,
        dense_ladders=False,
        later_crossings_within=LARGE.later_crossings_within,
        solved_within=LARGE.solved_within,
    )


def for_a_monitor(defaults: Defaults) -> Defaults:
    """It runs often, and so leaves the check for masked gradients to `evaluate`."""
    return replace(for_a_table(defaults), masking_inputs=0, range_inputs=1, references=0)


@dataclass(frozen=True, kw_only=True)
class CurveEffort:
    """How hard a corruption's first flip is sought, beyond its five severities.

    Attributes:
        grid: The evenly spaced points of the whole curve.
        extra_points: The most that go to stretches which may hide a flip.
        least_risk: The chance of that from which a stretch gets one.
        located_within: The share of a breaking point to which it is narrowed.
        finest_share: Of the whole curve. Nothing is narrowed further.
        tries_every_step: Whether a curve of whole steps is tried at all of them.
    """

    grid: int
    extra_points: int
    least_risk: float
    located_within: float
    finest_share: float
    tries_every_step: bool


# Chosen on CIFAR's ResNet-20, against a scan of 1,000 points.
THOROUGH_CURVES = CurveEffort(
    grid=30,
    extra_points=60,
    least_risk=1e-3,
    located_within=0.0,
    finest_share=1e-3,
    tries_every_step=True,
)
# Chosen on ResNet-18, so that a curve costs some twenty passes.
QUICK_CURVES = CurveEffort(
    grid=1,
    extra_points=4,
    least_risk=0.02,
    located_within=0.04,
    finest_share=0.01,
    tries_every_step=False,
)
_QUICK_CURVES_FROM_UNITS = 3_000_000  # Between CIFAR's ResNets and ImageNet's.
STRESSED_SAMPLES = 200
"""The most inputs that `stress` takes by default. Each has a dozen curves, some with proofs."""


def curve_effort_for(units: int, is_thorough: bool) -> CurveEffort:
    if is_thorough or units <= _QUICK_CURVES_FROM_UNITS:
        return THOROUGH_CURVES
    return QUICK_CURVES
