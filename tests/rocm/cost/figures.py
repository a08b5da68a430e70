"""The committed predictions, which CI guards and docs/predictions.md shows."""

import json
import re
import subprocess
import sys
from pathlib import Path

from tests.rocm.cost.constants import ENDS
from tests.rocm.cost.report import bounds, rounded

ROOT = Path(__file__).resolve().parents[3]
RECORD, PAGE = Path(__file__).with_name("figures.json"), ROOT / "docs" / "predictions.md"
COMPILERS = {"hiprtc": (), "clang": ("--clang",)}
END_NAMES = "slow", "central", "fast"
ALLOWED_LOSS = 0.03
HEADING = "| Model | Case | Predicted tok/s | Slow end | Fast end | With clang 22 | What binds it |"


def entry(shape, case, routing, prediction):
    rates = {name: round(prediction.rate(end), 2) for name, end in zip(END_NAMES, ENDS, strict=True)}
    return f"{shape} {case} {routing}".strip(), rates | {"bound": bounds(prediction)}


def predicted(compiler, *arguments):
    """In a process of its own, since a process can load only one compiler."""
    command = [sys.executable, "-m", "tests.rocm.predict", "--json", *COMPILERS[compiler], *arguments]
    return json.loads(subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout)


def recorded():
    return json.loads(RECORD.read_text())


def losses(before, now):
    """Those that are too large, at the centre or at either end."""
    return [
        f"{case} ({end}) fell from {before[case][end]} to {rates[end]} tok/s"
        for case, rates in now.items()
        for end in END_NAMES
        if rates[end] < (1 - ALLOWED_LOSS) * before[case][end]
    ]


def table(figures):
    lines = [HEADING, "|---" * (HEADING.count("|") - 1) + "|"]
    for name, rates in figures["hiprtc"].items():
        shape, *case = name.split()
        shown = rates["central"], rates["slow"], rates["fast"], figures["clang"][name]["central"]
        lines.append(f"| {' | '.join([shape, ', '.join(case), *map(rounded, shown), rates['bound']])} |")
    return "\n".join(lines) + "\n"


def record():
    figures = {compiler: predicted(compiler) for compiler in COMPILERS}
    RECORD.write_text(json.dumps(figures, indent=1) + "\n")
    PAGE.write_text(re.sub(rf"{re.escape(HEADING)}\n(\|.*\n)*", table(figures), PAGE.read_text()))
    print(table(figures), end="")
