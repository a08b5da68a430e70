"""Times the CPU kernels on one route, with no server: each tensor type, or the steps of a model.

python -m tests.cpu.speeds --route avx2 --threads 2
python -m tests.cpu.speeds -m model.gguf --threads 1 2 4 8 16 --steps 1x16x1 1x8192x1
"""

import argparse
import statistics
from collections import Counter
from contextlib import closing

import numpy as np

from samebit.engine.core import Engine
from samebit.engine.options import EngineOptions
from samebit.engine.verify.probes import profile_step
from samebit.kernels import ops
from samebit.kernels.checks.rig import Rig, random_rows
from samebit.kernels.cpu.backend import CpuBackend, available_routes
from samebit.kernels.memory import I32, TENSOR_TYPES, Buffer, Matrix, TensorType, row_bytes

COLUMNS, PATTERN_ROWS = 2560, 256
MATRIX_BYTES = 160 << 20  # more than a last-level cache
TOKEN_COUNTS = (1, 4, 32)
REPEATS = 7


def projection_plan(rig, kind, live):
    pattern = random_rows(kind, PATTERN_ROWS, COLUMNS, rig.rng)
    rows = MATRIX_BYTES // row_bytes(kind, COLUMNS)
    weight = Matrix(
        kind.name, kind, rows, COLUMNS, lambda _, count: np.resize(pattern, (count, pattern.shape[1]))
    )
    x, out = (rig.activations(max(TOKEN_COUNTS), width) for width in (COLUMNS, rows))
    (plan,) = rig.compile([[ops.Project(live, x, None, (ops.Target(weight, out),))]])
    rig.write(x, rig.rng.standard_normal((x.rows, COLUMNS), np.float32))
    return plan


def time_types(route, threads, kinds):
    """Each type alternates with Q4_K, so that a drifting machine moves both."""
    print("type      " + "".join(f"{count:>2} tokens: GB/s, of Q4_K   " for count in TOKEN_COUNTS))
    for kind in kinds:
        with closing(CpuBackend(threads, route)) as backend:
            rig, live = Rig(backend), Buffer.new("live", 1, 1, I32)
            plans = [projection_plan(rig, each, live) for each in (kind, TensorType.Q4_K)]
            line = f"{kind.name:10}"
            for count in TOKEN_COUNTS:
                backend.write(live, np.array([count], np.int32))
                own, base = np.median([[plan.profile()[0] for plan in plans] for _ in range(REPEATS)], axis=0)
                line += f"{MATRIX_BYTES / own / 1e9:15.1f}{base / own:9.0%}   "
            print(line, flush=True)


def time_steps(route, threads, model, steps):
    sizes = [tuple(map(int, step.split("x"))) for step in steps]
    context = max(before + tokens for _, before, tokens in sizes) + 1
    options = EngineOptions(model=model, context=context, parallel=max(size[0] for size in sizes))
    with closing(Engine.start(options, CpuBackend(threads, route))) as engine:
        for step, size in zip(steps, sizes, strict=True):
            profiles = [profile_step(engine, *size) for _ in range(1 if size[1] > 1024 else 3)]
            by_op = Counter()
            for launches in zip(*profiles, strict=True):
                by_op[launches[0][0].kernel.split()[0]] += statistics.median(time for _, time in launches)
            largest = ", ".join(f"{name} {1e3 * seconds:.2f}" for name, seconds in by_op.most_common(5))
            print(f"{step:>10} {1e3 * by_op.total():9.2f} ms ({largest})", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("-m", "--model", help="a GGUF file; without one, the tensor types are timed")
    parser.add_argument("--route", choices=available_routes())
    parser.add_argument("--threads", type=int, nargs="+", default=[None])
    parser.add_argument("--types", type=TensorType.__getitem__, nargs="+", default=TENSOR_TYPES)
    steps = ["1x16x1", "1x16x4", "8x16x1", "1x0x256"]
    parser.add_argument("--steps", nargs="+", default=steps, help="CLIENTSxCONTEXTxTOKENS")
    args = parser.parse_args()
    for threads in args.threads:
        with closing(CpuBackend(threads, args.route)) as backend:
            print(f"{backend.description}; reads {backend.read_bandwidth() / 1e9:.1f} GB/s", flush=True)
        if args.model:
            time_steps(args.route, threads, args.model, args.steps)
        else:
            time_types(args.route, threads, args.types)


if __name__ == "__main__":
    main()
