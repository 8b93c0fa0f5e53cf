"""Trains the bundled weights: `python -m rayprobe_lenet_mnist.train MNIST_FOLDER OUT`."""

from pathlib import Path
from typing import Annotated

import torch
import typer
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional

from rayprobe_lenet_mnist.mnist import read_split
from rayprobe_lenet_mnist.network import lenet

BATCH = 128
PGD_STEPS = 7


def _unit(vectors: Tensor) -> Tensor:
    return functional.normalize(vectors.flatten(1), dim=1).view_as(vectors)


def _worst_case(network: nn.Module, x: Tensor, labels: Tensor, radius: float) -> Tensor:
    """L2 PGD. Like the rays that will measure the result, it is not clipped to [0, 1]."""
    delta = _unit(torch.randn_like(x)) * radius * torch.rand(len(x), 1, 1, 1)
    for _ in range(PGD_STEPS):
        delta.requires_grad_()
        loss = functional.cross_entropy(network(x + delta), labels, reduction="sum")
        (gradient,) = torch.autograd.grad(loss, delta)
        delta = (delta.detach() + 2.5 * radius / PGD_STEPS * _unit(gradient)).renorm(2, 0, radius)
    return x + delta


def fit(x: Tensor, labels: Tensor, epochs: int, radius: float, seed: int) -> nn.Module:
    torch.manual_seed(seed)
    network = lenet().to(memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=1e-2)
    steps = -(-len(x) // BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-3, total_steps=epochs * steps)
    for epoch in range(epochs):
        for step, rows in enumerate(torch.randperm(len(x)).split(BATCH)):
            inputs = x[rows]
            if radius:
                # At the full radius from the start, the network collapses to one class.
                ramp = min(1.0, (epoch * steps + step + 1) / (1.5 * steps))
                inputs = _worst_case(network, inputs, labels[rows], radius * ramp)
            optimiser.zero_grad()
            functional.cross_entropy(network(inputs), labels[rows]).backward()
            optimiser.step()
            schedule.step()
        typer.echo(f"epoch {epoch + 1} of {epochs}", err=True)
    trained: nn.Module = network.eval()
    return trained


def main(
    mnist: Annotated[Path, typer.Argument(help="Folder with MNIST's four .gz files.", exists=True)],
    out: Annotated[Path, typer.Argument(help="The safetensors file to write.")],
    pgd_radius: Annotated[float, typer.Option(help="L2 radius of adversarial training.")] = 0.0,
    epochs: int = 6,
    seed: int = 0,
) -> None:
    """Train a LeNet on MNIST and print its test accuracy."""
    network = fit(*read_split("train", mnist), epochs, pgd_radius, seed)
    save_file({name: value.contiguous() for name, value in network.state_dict().items()}, out)
    x, labels = read_split("t10k", mnist)
    with torch.no_grad():
        predictions = torch.cat([network(batch).argmax(1) for batch in x.split(256)])
    typer.echo(f"test accuracy {(predictions == labels).float().mean():.2%}")


if __name__ == "__main__":
    typer.run(main)
