"""Runs op checks on the emulated GPU. As a module, it runs the one named, on any kind of GPU."""

import sys
from contextlib import closing
from unittest import mock

from samebit.kernels.checks import all_checks
from samebit.kernels.gpu import device
from samebit.kernels.gpu.backend import open_gpu
from samebit.kernels.gpu.lowering import lower
from samebit.kernels.gpu.targets import TARGETS

CHECKS = {check.name: check for check in all_checks()}


def run_check(name, kind="rocm"):
    """Each buffer and weight gets an allocation of its exact size, so that no overrun finds a neighbour."""
    with (
        mock.patch.object(device, "BLOCK_BYTES", 0),
        mock.patch.object(device, "footprint", lambda nbytes: max(nbytes, 1)),
        closing(open_gpu(kind)) as backend,
    ):
        return CHECKS[name].run(backend)


class _Lowered(Exception):
    pass


def kernels_of(name, arch="gfx1151"):
    """The kernels that a check launches, found with no device."""

    def stop(programs):
        lowerings = [lower(TARGETS[arch], program, {}) for program in programs]
        raise _Lowered({launch.kernel for lowering in lowerings for launch in lowering.every_launch})

    try:
        CHECKS[name].run(mock.Mock(compile=stop))
    except _Lowered as lowered:
        return lowered.args[0]


if __name__ == "__main__":
    outcome = run_check(*sys.argv[1:])
    sys.exit(None if outcome.passed else str(outcome))
