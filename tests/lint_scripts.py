"""Runs ESLint on the report's scripts. They share their globals, so it reads them as one."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

ESLINT = "eslint@10.17.0"
TESTS = Path(__file__).parent
TEMPLATES = TESTS.parent / "rayprobe" / "report" / "templates"


def problems_in(source):
    npx = shutil.which("npx") or sys.exit("npx is missing. `tox -e lint` installs it.")
    command = [npx, "--yes", ESLINT, "--stdin", "--format", "json"]
    done = subprocess.run(
        command, input=source, cwd=TESTS, stdout=subprocess.PIPE, encoding="utf-8"
    )
    if not done.stdout:
        sys.exit("ESLint did not run.")
    (report,) = json.loads(done.stdout)
    return report["messages"]


def main():
    places = []
    lines = []
    for file in sorted(TEMPLATES.glob("*.js")):
        for number, line in enumerate(file.read_text(encoding="utf-8").splitlines(), 1):
            places.append(f"{file.relative_to(TESTS.parent)}:{number}")
            lines.append(line)
    problems = problems_in("\n".join(lines))
    for problem in problems:
        print(f"{places[problem['line'] - 1]}: {problem['message']} ({problem['ruleId']})")
    print(f"ESLint read {len(lines):,} lines. Problems: {len(problems)}.")
    sys.exit(bool(problems))


if __name__ == "__main__":
    main()
