import ast
from pathlib import Path

import pytest

import rayprobe

ROOT = Path(__file__).parent.parent
LAYERS = [
    "cli testing scaffold __main__",
    "analysis comparison questions planes run series study zoo",
    "report",
    "results",
    "runs",
    "probes",
    "data",
    "attacks",
    "rays",
    "graph",
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names.split()}


def imported(file):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}".split(".") for alias in node.names)


@pytest.mark.parametrize("part", DEPTH)
def test_imports_point_one_way(part):
    home = ROOT / "rayprobe"
    for file in [*home.glob(f"{part}/**/*.py"), *home.glob(f"{part}.py")]:
        for package, name, *_ in imported(file):
            assert not package.startswith("rayprobe_"), file
            assert package != "rayprobe" or DEPTH.get(name, 99) >= DEPTH[part], (file, name)


def test_plugins_use_only_the_public_api():
    for file in (ROOT / "plugins").glob("*/**/*.py"):
        own = file.relative_to(ROOT / "plugins").parts[0]
        for package, name, *deeper in imported(file):
            if package == "rayprobe":
                assert name in rayprobe.__all__ or (name == "zoo" and len(deeper) < 2), (file, name)
            else:
                assert package == own or not package.startswith("rayprobe_"), (file, package)
