"""Runs op checks on the host model of an H100: python -m tests.gpu.host.run [PATTERN...]"""

import argparse
import sys
import time
from fnmatch import fnmatchcase
from unittest import mock

from samebit.kernels.errors import DeviceError
from samebit.kernels.gpu.launch import Lowering
from tests.arithmetic import golden
from tests.rocm.checking import CHECKS

from .driver import host_gpu


def run_check(name, shape=0):
    """Wherever a launch has a choice of shapes, it takes the one with this index, counting round."""
    choosing = mock.patch.object(Lowering, "choose", lambda _, key, shapes: shapes[shape % len(shapes)])
    with choosing, host_gpu() as backend:
        return CHECKS[name].run(backend)


def has_h100_bits(name, result):
    return golden.read("sm_90").get(name) == result.digest[:16]


def judge(name, shapes):
    """Whether it passes, and what to say of it."""
    try:
        results = [run_check(name, shape) for shape in range(shapes)]
    except DeviceError as fault:
        return False, str(fault)
    for shape, result in enumerate(results):
        if not result.passed:
            return False, f"in shape {shape}, {result}"
        if result.digest != results[0].digest:
            return False, f"shape {shape} has other bits than shape 0"
    return True, f"{results[0]}{', the bits of an H100' * has_h100_bits(name, results[0])}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="checks' names, with wildcards")
    parser.add_argument("--shapes", type=int, default=1, help="how many launch shapes must give equal bits")
    options = parser.parse_args()
    names = [name for name in CHECKS if any(fnmatchcase(name, pattern) for pattern in options.patterns)]
    if not names:
        parser.error(f"no check matches {' or '.join(options.patterns)}")
    failures = 0
    for name in names:
        began = time.monotonic()
        passed, outcome = judge(name, options.shapes)
        print(
            f"{'ok' if passed else 'FAILED'} {name}, {time.monotonic() - began:.0f} s: {outcome}", flush=True
        )
        failures += not passed
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
