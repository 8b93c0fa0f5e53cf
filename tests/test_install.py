from importlib.resources import files
from importlib.util import find_spec

import pytest

PACKAGES = [
    "rayprobe",
    *(
        f"rayprobe_{name}"
        for name in (
            "standard",
            "lenet_mnist",
            "timm",
            "torchvision",
            "captum",
            "huggingface",
            "onnx",
        )
    ),
]


@pytest.mark.parametrize("package", PACKAGES)
def test_each_package_ships_its_types(package):
    assert files(package).joinpath("py.typed").is_file()


def test_the_packages_stay_under_10_mb_even_unpacked():
    shipped = [file for package in PACKAGES for file in files(package).rglob("*")]
    assert sum(file.stat().st_size for file in shipped if file.suffix != ".pyc") < 10e6


@pytest.mark.parametrize(
    ("module", "extra", "arguments"),
    [
        ("timm", "timm", ["--plugin", "timm", "--model", "resnet18"]),
        ("transformers", "huggingface", ["--plugin", "huggingface", "--model", "a/b"]),
        ("onnx", "onnx", ["--plugin", "onnx", "--model", "net.onnx"]),
        ("captum", "captum", ["--plugin", "lenet_mnist", "--direction", "saliency"]),
        ("distributed", "dask", ["--plugin", "lenet_mnist", "--workers", "2"]),
    ],
)
def test_a_missing_extra_is_answered_with_its_install_command(
    module, extra, arguments, rayprobe_command
):
    if find_spec(module):
        pytest.skip("the tox environment `bare` runs this, where no extra is installed")
    status, _, errors = rayprobe_command("analyze", *arguments)
    assert status == 2 and f'"rayprobe[{extra}]"' in errors
