"""Settles what a run is: its inputs, threat, directions and probes. This is the quick part."""

from collections.abc import Collection
from dataclasses import replace

import torch
from torch import Tensor

from rayprobe.certificates.smoothing import Smoothing, stretch_of
from rayprobe.common.errors import RayprobeError
from rayprobe.curves.corrupter import Corrupter
from rayprobe.data import sampling
from rayprobe.data.classes import Classes, check_classes
from rayprobe.data.published import Published
from rayprobe.data.threats import run_threats
from rayprobe.graph.network import Network
from rayprobe.plugging.choices import Choice, choose
from rayprobe.plugging.interfaces import Data, Model
from rayprobe.plugging.traits import traits_of
from rayprobe.probes.taps import choose_taps
from rayprobe.runs.planning.corruptions import Corruptions
from rayprobe.runs.planning.directions import Given, choose_directions
from rayprobe.schema.defaults import STRESSED_SAMPLES
from rayprobe.schema.run import Precision, Purpose
from rayprobe.schema.settings import AUDITING_ATTACK, BASELINE_ATTACK, Preset
from rayprobe.schema.values import AUTO

_INPUTS_AT_ONCE = 32
_MOST_CLASSES_FOR_LABELS = 20  # With more, few labelled inputs of each class are to be had.


class Plan:
    """The settings, with every name resolved against the model and the data.

    Attributes:
        split: The data that is analysed.
        notes: Facts about how the data was read.
        training: The data that probes are fitted on, if it is other data.
        kept: The model's classes that the run is restricted to, if it is.
        judges_by_draws: Whether it is the evaluation of a random model, which is not smoothed.
        has_curve: Whether it seeks distances. If not, it has no rays, and only decides budgets.
        attacks: Those that were asked for, now or when the run was begun.
        at: Likewise, the budgets of its tables.
        taps: The layers that are probed.
        growth_taps: Those whose growth is measured.
        samples: The inputs to analyse, in the order in which they are taken.
        can_grow: Whether a larger count of samples is the same run, with more inputs.
    """

    def __init__(
        self,
        network: Network,
        model: Model,
        settings: Preset,
        data: Data,
        probe_data: Data | None,
        example: Tensor,
        kept: list[int] | None,
        seen_by_head: Collection[str] = (),
        published: Published | None = None,
    ) -> None:
        """`seen_by_head` holds the hashes of the inputs that the model's head was fitted on."""
        if settings.effort is not None:
            network.defaults = settings.effort(network.defaults)
        self.network = network
        self.settings = settings
        self.kept = kept
        self.seen_by_head = seen_by_head
        self.classes = Classes(kept or list(range(network.classes)))
        self.split = data.analysed
        self.notes = list(dict.fromkeys([*data.notes, *(probe_data.notes if probe_data else ())]))
        self.training = data.training
        if probe_data is not None:
            self.training = probe_data.training or probe_data.analysed
        check_classes(model, network.module.width, [self.split, self.training])
        # Inputs are read at float32 or better, so that their hashes do not depend on the model.
        example = example.to(torch.promote_types(network.dtype, torch.float32))
        self.reader = sampling.Reader(self.split, example)

        self.smoothing = None
        self.judges_by_draws = settings.command == "evaluate" and network.verdict.random
        if settings.smoothing is not None:
            self.smoothing = Smoothing(settings.smoothing, settings.alpha, settings.most_draws)
            self.judges_by_draws = False
        self.has_curve = settings.curve and not self.judges_by_draws and self.smoothing is None
        self.directions = choose_directions(settings) if self.has_curve else {}
        for direction in self.directions.values():
            if isinstance(direction.value, Given):
                direction.value.check(self.split.size, example.shape)
        self.attacks = _choose_attacks(settings)
        self.at: list[float] = list(settings.at)
        self.features = choose("tap", settings.features)
        self.probe = self._choose_probe()
        self.model = replace(model, taps=choose_taps(network, model, settings.taps))
        self.taps = list(self.model.taps or ()) if self.probe else []
        self.growth_taps = []
        if settings.growth and not network.verdict.random:
            self.growth_taps = list(self.model.taps or ())
        self.probe_samples = settings.probe_samples or network.defaults.probe_samples

        self.samples = sampling.choose_samples(
            self.split,
            self._default_samples(),
            settings.seed,
            settings.samples,
            settings.per_class,
            settings.indices,
        )
        if seen_by_head:
            self.samples = self._unseen(seen_by_head)
        self.threats = run_threats(self.reader, model, self.classes, self.samples, settings)
        if self.smoothing is not None and not self.at:
            self.at = self.smoothing.usual_budgets(self.stretch)
        self.corruptions = None
        self.corrupters: dict[str, Corrupter] = {}
        if settings.command == "stress":
            pixels = self.threats.whole.box or model.bounds
            self.corruptions = Corruptions(settings, self.reader, pixels, published)
            self.corrupters = self.corruptions.corrupters
            self.notes += self.corruptions.notes
        # A folder of masks need only have those of the analysed inputs, and is known by them.
        self.can_grow = settings.indices is None and self.threats.mask_of is None

    @property
    def budgets(self) -> list[float]:
        """Those at which there is something to try."""
        return [eps for eps in self.at if eps > 0]

    @property
    def stretch(self) -> float:
        """The longest in L2 that a change of size 1 can be."""
        return stretch_of(self.threats.whole, self.reader.example.shape)

    @property
    def attacks_by_purpose(self) -> dict[Purpose, list[Choice]]:
        """All that run, in their order."""
        asked = [attack.label for attack in self.attacks]
        companions = []
        if self.attacks and self.has_curve:
            included = [name for attack in self.attacks for name in traits_of(attack).includes]
            names = dict.fromkeys([BASELINE_ATTACK, *included])
            companions = [choose("attack", name) for name in names if name not in asked]
        audits = []
        if self.attacks and self.budgets and self.settings.audit and AUDITING_ATTACK not in asked:
            audits = [choose("attack", AUDITING_ATTACK)]
        return {Purpose.COMPANION: companions, Purpose.ASKED: self.attacks, Purpose.AUDIT: audits}

    @property
    def all_attacks(self) -> list[Choice]:
        return [attack for some in self.attacks_by_purpose.values() for attack in some]

    def network_in(self, precision: Precision) -> Network:
        return self.network.in_low_precision() if precision is Precision.LOW else self.network

    def all_in_order(self) -> list[int]:
        """The samples, and after them all that the run could grow to."""
        if not self.can_grow:
            return self.samples
        seed = self.settings.seed
        if self.settings.per_class is None:
            return sampling.shuffled(self.split, seed)
        return sampling.choose_samples(self.split, 0, seed, None, self.split.size, None)

    def _unseen(self, hashes: Collection[str]) -> list[int]:
        seen = set()
        for batch in self.reader.batches(sorted(self.samples), _INPUTS_AT_ONCE):
            for sample, x in zip(batch.readable, batch.x, strict=True):
                if sampling.input_hash(x) in hashes:
                    seen.add(sample)
        if len(seen) == len(self.samples):
            raise RayprobeError("The head was fitted on every chosen input. Choose others.")
        if seen:
            self.notes.append(
                f"The head was fitted on {len(seen):,} of the chosen inputs, which are left out."
            )
        return [sample for sample in self.samples if sample not in seen]

    def _choose_probe(self) -> Choice | None:
        if self.settings.probe is None:
            return None
        if self.settings.probe != AUTO:
            return choose("probe", self.settings.probe)
        has_labels = (self.training or self.split).labels is not None
        has_few_classes = self.kept is not None or self.network.classes <= _MOST_CLASSES_FOR_LABELS
        return choose("probe", "logistic" if has_labels and has_few_classes else "logit")

    def _default_samples(self) -> int:
        """Where probes have no data of their own, half of the split is left for them."""
        usual = self.network.defaults.samples
        if self.settings.command == "stress":
            usual = min(usual, STRESSED_SAMPLES)
        if self.probe is None or self.training is not None:
            return usual
        return min(usual, max(1, self.split.size // 2))

    def probe_candidates(self) -> list[int]:
        """The inputs that probes may be fitted on, in the order in which they are taken.

        Without data of their own, they get the far half of the split's shuffled order, from its
        end. So they get the same inputs however many are analysed, unless a run reaches that far.
        """
        if self.training is not None:
            return sampling.shuffled(self.training, self.settings.seed)
        analysed = set(self.samples)
        far_half = sampling.far_half(self.split, self.settings.seed)
        return [sample for sample in far_half if sample not in analysed]


def _choose_attacks(settings: Preset) -> list[Choice]:
    attacks: dict[str, Choice] = {}
    for spec in settings.attack or ():
        attack = choose("attack", spec)
        is_taken = attack.label in (*attacks, BASELINE_ATTACK, AUDITING_ATTACK)
        if is_taken and not attack.installed:
            raise RayprobeError(f"Two attacks are called {attack.label!r}. Give each a `.name`.")
        attacks[attack.label] = attack
    return list(attacks.values())
