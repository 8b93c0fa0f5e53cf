"""The attacks of torchattacks and Foolbox, under a run's threat and with its checks."""

from rayprobe import hookimpl


@hookimpl
def rayprobe_attacks() -> dict[str, str]:
    return {
        "foolbox": f"{__name__}.foolbox_attacks:Foolbox",
        "torchattacks": f"{__name__}.torch_attacks:TorchAttacks",
    }
