"""Digests of results' bits, kept for each arithmetic. They change only with ARITHMETIC_VERSION.

`pytest --record-digests` adds those that are missing. After the version is raised, it starts afresh.
A case whose inputs change takes a new name.
"""

import json
import re
from pathlib import Path

from filelock import FileLock

from samebit.kernels.arithmetic import ARITHMETIC_VERSION

FOLDER = Path(__file__).with_name("golden")


def arithmetic_of(backend):
    """None for an AMD card, whose approximate instructions give other bits than the executor's."""
    if backend.kind == "cpu":
        return "cpu"
    arch = re.search(r"\((\w+),", backend.description)[1]
    if backend.kind == "cuda":
        return arch
    return f"emulated-{arch}" if backend.description.startswith("Emulated") else None


def read(arithmetic):
    path = FOLDER / f"{arithmetic}.json"
    stored = json.loads(path.read_text()) if path.exists() else {}
    return stored["digests"] if stored.get("version") == ARITHMETIC_VERSION else {}


class Golden:
    def __init__(self, recording, locks):
        self._recording, self._lock = recording, FileLock(locks / "golden.lock")

    def check(self, arithmetic, case, digest):
        if arithmetic is None:
            return
        with self._lock:
            digests, digest = read(arithmetic), digest[:16]
            if self._recording and case not in digests:
                stored = {"version": ARITHMETIC_VERSION, "digests": digests | {case: digest}}
                (FOLDER / f"{arithmetic}.json").write_text(
                    json.dumps(stored, indent=1, sort_keys=True) + "\n"
                )
                return
        assert case in digests, f"{case} has no digest for {arithmetic}: run this test with --record-digests"
        assert digest == digests[case], (
            f"the bits of {case} have changed on {arithmetic}. If that is meant, raise ARITHMETIC_VERSION"
            " in kernels/arithmetic.py, and run the tests with --record-digests"
        )
