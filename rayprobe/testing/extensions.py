"""Checks for readers, rules and sections."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from rayprobe.testing.evidence import Failure
from rayprobe.testing.samples import small_model
from rayprobe.testing.suite import Suite, check, require_call


class ReaderChecks(Suite):
    kind = "reader"

    @check("Write it as `(path, model)`.", essential=True)
    def signature(self) -> None:
        require_call(self.value, "It", "path", "model")

    @check("Every reader is offered every path: return None for one that is not in your format.")
    def declines(self) -> None:
        with TemporaryDirectory() as folder:
            path = Path(folder, "data.unheard-of")
            path.write_bytes(b"\xff\x00 in no known format")
            if self.value(path, small_model()) is not None:
                raise Failure("It accepts a file in no known format")


class RuleChecks(Suite):
    kind = "rule"

    def operation(self) -> Any:
        namespace, _, name = self.subject.name.partition("::")
        return getattr(getattr(torch.ops, namespace), name, None) if name else None

    @check(
        'Name it "namespace::name", and import its definition in the equivalent\'s module.',
        essential=True,
    )
    def operation_exists(self) -> None:
        if self.operation() is None:
            raise Failure(f"torch has no operation {self.subject.name!r}")

    @check("The equivalent takes the operation's own arguments.")
    def signature(self) -> None:
        operation = self.operation()
        arguments = getattr(operation, operation.overloads()[0])._schema.arguments
        positional = [argument.name for argument in arguments if not argument.kwarg_only]
        require_call(self.value, "It", *positional)


class SectionChecks(Suite):
    kind = "section"

    @check("Write it as `(run)`.")
    def signature(self) -> None:
        require_call(self.value, "It", "run")
