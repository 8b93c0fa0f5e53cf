import ast
import subprocess
import sys
from pathlib import Path

import rayprobe

ROOT = Path(__file__).parent.parent
PACKAGE = ROOT / "rayprobe"
# A part imports only from itself and from the parts after it.
PARTS = [
    "__init__",
    "__main__",
    "cli",
    "scaffold",
    "testing",
    "api",
    "report",
    "runs",
    "results",
    "store",
    "probes",
    "certificates",
    "data",
    "attacks",
    "curves",
    "zoo",
    "plugging",
    "rays",
    "graph",
    "schema",
    "common",
]


def imported(file):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}".split(".") for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from ([*alias.name.split("."), ""] for alias in node.names)


def misplaced(package):
    """A sentence for each module that belongs to no part, and each import that points upwards."""
    for file in sorted(package.rglob("*.py")):
        name = file.relative_to(package)
        part = name.parts[0].removesuffix(".py")
        if part not in PARTS:
            yield f"{name} has no place"
            continue
        for top, inner, *_ in imported(file):
            if top.startswith("rayprobe_"):
                yield f"{name} imports a plugin"
            if top == "rayprobe" and inner in PARTS[: PARTS.index(part)]:
                yield f"{name} imports {inner}"


def test_every_module_has_a_place_and_imports_point_one_way():
    assert not list(misplaced(PACKAGE))


def test_a_stray_module_and_an_upward_import_are_noticed(tmp_path):
    (tmp_path / "helpers.py").touch()
    (tmp_path / "results").mkdir()
    (tmp_path / "results" / "rows.py").write_text("from rayprobe.runs import plan")
    assert list(misplaced(tmp_path)) == ["helpers.py has no place", "results/rows.py imports runs"]


def test_no_package_shadows_a_public_name():
    assert not set(PARTS) & set(rayprobe.__all__)


def test_the_schema_needs_no_torch():
    modules = [f"rayprobe.schema.{file.stem}" for file in (PACKAGE / "schema").glob("[a-z]*.py")]
    code = f"import sys, {', '.join(modules)}; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_plugins_use_only_the_public_api():
    for file in (ROOT / "plugins").glob("*/**/*.py"):
        own = file.relative_to(ROOT / "plugins").parts[0]
        for package, name, *deeper in imported(file):
            if package == "rayprobe":
                assert name in ("", *rayprobe.__all__) or (name == "zoo" and len(deeper) < 2), (
                    file,
                    name,
                )
            else:
                assert package == own or not package.startswith("rayprobe_"), (file, package)
