"""Runs op checks on the host model of an H100: python -m tests.gpu.host.run [PATTERN...]"""

import sys
import time
from fnmatch import fnmatchcase

from samebit.kernels.errors import DeviceError
from tests.arithmetic import golden
from tests.rocm.checking import CHECKS

from .driver import host_gpu


def run_check(name):
    with host_gpu() as backend:
        return CHECKS[name].run(backend)


def has_h100_bits(name, result):
    return golden.read("sm_90").get(name) == result.digest[:16]


def passes(name):
    began = time.monotonic()
    try:
        result = run_check(name)
        passed, outcome = result.passed, f"{result}{', the bits of an H100' * has_h100_bits(name, result)}"
    except DeviceError as fault:
        passed, outcome = False, fault
    print(f"{'ok' if passed else 'FAILED'} {name}, {time.monotonic() - began:.0f} s: {outcome}", flush=True)
    return passed


if __name__ == "__main__":
    names = [name for pattern in sys.argv[1:] or "*" for name in CHECKS if fnmatchcase(name, pattern)]
    if not names:
        sys.exit(f"no check matches {' or '.join(sys.argv[1:])}")
    failed = [name for name in dict.fromkeys(names) if not passes(name)]
    sys.exit(f"failed: {' '.join(failed)}" if failed else None)
