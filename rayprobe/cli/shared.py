"""Options that several commands take."""

from pathlib import Path
from typing import Annotated, Any

import typer

RUNS = Path("rayprobe-runs")


def option(panel: str, text: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(
        *names, help=text, metavar=metavar, rich_help_panel=panel, show_default=False
    )


Plugin = Annotated[
    str,
    option(
        "Model",
        "lenet_mnist, timm, torchvision, torch, or another from `rayprobe plugins`. Its options "
        "follow a colon, as in timm:num_classes=10.",
        metavar="NAME",
    ),
]
ModelName = Annotated[
    str | None,
    option(
        "Model",
        "The plugin's model, such as resnet18 or file.py:factory.",
        "--model",
        metavar="NAME",
    ),
]
Weights = Annotated[Path | None, option("Model", "A checkpoint to load.", metavar="FILE")]
DataPath = Annotated[
    Path | None,
    option("Data", "A folder of pictures, a .npz or .npy file, or IDX files.", metavar="PATH"),
]
