"""The attack `transfer`: the changes that flipped another model, in a stored run."""

import os
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from rayprobe.attacks.descent import JUST_INSIDE
from rayprobe.common.errors import RayprobeError
from rayprobe.data.sampling import Reader, input_hash
from rayprobe.plugging.interfaces import Context, digest
from rayprobe.rays.threat import stretched_to
from rayprobe.results.exports import require_points
from rayprobe.results.reading import Results
from rayprobe.store.folder import Store

_INPUTS_AT_ONCE = 32


class Transfer:
    """Stretches each input's witness in the folder `run` to the budget. It uses no gradient.

    Attributes:
        fingerprint: Changes with that run, so that this one is then another too.
        skips: The samples that it found no change for, or got wrong as they were.
    """

    attack = True
    needs_budgets = True

    def __init__(self, run: str | int | os.PathLike[str]) -> None:
        self._folder = Path(str(run)).expanduser()
        self._source = Results(Store(self._folder))
        require_points(self._source)
        self.fingerprint = digest(self._source.record.id, self._source.record.plan.attacks)
        inputs = self._source.inputs
        self.skips = set(inputs["sample"][~(inputs.witness_distance > 0)].tolist())

    def require_inputs(self, reader: Reader, samples: Sequence[int]) -> None:
        """Refuses a run of other inputs."""
        inputs = self._source.inputs
        hashes = inputs.input_hash[inputs.is_attacked].to_dict()
        if missing := [sample for sample in samples if sample not in hashes]:
            raise RayprobeError(
                f"The run in {self._folder} has not attacked {len(missing):,} of these inputs, "
                f"such as sample {missing[0]}. Finish it, with the same data, selection and seed."
            )
        for batch in reader.batches(sorted(samples), _INPUTS_AT_ONCE):
            for sample, x in zip(batch.readable, batch.x, strict=True):
                if hashes[sample] != input_hash(x):
                    raise RayprobeError(
                        f"Sample {sample} is another input in {self._folder}. A transfer needs the "
                        "same data, prepared in the same way for both models."
                    )

    def __call__(self, x: Tensor, context: Context) -> Tensor:
        flipped = [sample for sample in context.samples if sample not in self.skips]
        witnesses = dict(self._source.arrays.points(flipped, "witness"))
        changes = torch.zeros_like(x)
        for row, sample in enumerate(context.samples):
            if sample in witnesses:
                changes[row] = torch.tensor(witnesses[sample]).to(x) - x[row]
        return stretched_to(context.threat, x, changes, JUST_INSIDE * context.budgets[0])
