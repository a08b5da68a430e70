"""Predicts what verifying a draft costs on Strix Halo: python -m tests.rocm.verify_cost 27b

A step takes its bytes over the bandwidth that its kernels reach, and a fixed time for each launch. Bytes and
launches are counted from the real programs. Nothing here was timed on the device.
"""

import sys
import tempfile
from pathlib import Path

from samebit.engine.cache.pool import Pools
from samebit.engine.files.synthetic import write_header_only
from samebit.engine.options import EngineOptions
from samebit.engine.startup.limits import wanted_limits
from samebit.engine.startup.opening import open_model
from samebit.engine.startup.programs import Programs
from samebit.kernels import ops
from samebit.kernels.gpu.lowering import lower
from samebit.kernels.gpu.targets import TARGETS
from samebit.kernels.memory import Matrix

ROWS = (1, 2, 4, 8, 16, 24, 32)
BANDWIDTH, LAUNCH_SECONDS = 225e9, 4e-6  # the middle of what owners of the device have measured
# Up to each row count, the best and the worst share of the bandwidth that a product's instructions allow.
SHARES = {1: (1.0, 1.0), 4: (0.98, 0.86), 16: (0.95, 0.83), 32: (0.80, 0.55)}


def weight_bytes(op, rows):
    """Each row picks its experts evenly and by itself, which is the worst case."""
    for matrix in ops.weights_of([op]) if not isinstance(op, ops.Embed) else ():
        if isinstance(matrix, Matrix):
            unpicked = (1 - op.used / matrix.experts) ** rows if matrix.experts > 1 else 0
            yield matrix.nbytes * (1 - unpicked)


def seconds(program, rows):
    """The best and the worst case, for one sequence with a short context."""
    weights = sum(nbytes for op in program for nbytes in weight_bytes(op, rows))
    states = sum(2 * op.state.matrices.row_nbytes for op in program if isinstance(op, ops.Recurrence))
    launches = len(lower(TARGETS["gfx1151"], program, {}).launches)
    shares = next(shares for most, shares in SHARES.items() if rows <= most)
    return [(weights / share + states) / BANDWIDTH + launches * LAUNCH_SECONDS for share in shares]


def predict(path):
    """By rows, the best and the worst seconds. Drafts that outgrow the log pay for catching up."""
    options = EngineOptions(model=str(path), parallel=1)
    model = open_model(options, refuse_zeros=False)
    limits = wanted_limits(model, options, "rocm")
    programs, times = Programs(model, options, limits, Pools.measuring()), {}
    for rows in ROWS:
        program = list(programs.program(programs.buffers.step_key(rows, rows)))
        if rows - 1 > limits.logged_rows:
            program += programs.program(programs.buffers.catch_up_key)
        times[rows] = seconds(program, rows)
    return times


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        write_header_only(sys.argv[1], Path(folder) / "model.gguf")
        predicted = predict(Path(folder) / "model.gguf")
    for count, (best, worst) in predicted.items():
        ratios = f"{best / predicted[1][0]:.2f}x to {worst / predicted[1][1]:.2f}x"
        print(f"{count} rows, predicted: {best * 1000:.1f} to {worst * 1000:.1f} ms, {ratios}")
