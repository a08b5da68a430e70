"""Times the engine's own plans on a GPU, for generated shapes and with no model file.

    python -m tests.gpu.profile 27b 4b decode decode@32k mtp 8xmtp@8k 32xdecode prefill prefill512@16k

Every shape runs every case. `@` gives the tokens behind each sequence. An mtp case has two plans.
`us` is one launch's time. Short launches are timed as a graph of their like from all layers, where they
overlap as in a plan. `apart` is the time between events, in the plan's own order.
GB/s and TFLOP/s take a launch's own counts, which are for a full bucket.
"""

import argparse
import gc
import time
from contextlib import ExitStack, closing, contextmanager

from samebit.engine.files.synthetic import SHAPES
from samebit.kernels import ops
from samebit.kernels.gpu import probes
from samebit.kernels.gpu.backend import GpuBackend, open_gpu
from samebit.kernels.gpu.compiler.build import build
from samebit.kernels.gpu.report import launches_for
from samebit.kernels.gpu.targets import TARGETS
from samebit.kernels.gpu.tuning.search import Timing

from . import report
from .cases import Case, subjects
from .timing import Timer
from .weights import generated_model, load_alike

PREPARED_FOR = {"cuda": "sm_90", "rocm": "gfx1151"}


def parse(arguments):
    parser = argparse.ArgumentParser(
        "python -m tests.gpu.profile", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("words", nargs="+", type=str.lower, metavar="SHAPE|CASE")
    parser.add_argument("--device", choices=PREPARED_FOR, default="cuda")
    parser.add_argument("--layers", type=int, metavar="N", help="keep only the first N")
    parser.add_argument(
        "--only",
        default="",
        metavar="WORDS",
        help="list, and vary, only launches whose file, entry, macros or choice have all these words;\n"
        "commas part alternatives",
    )
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--choice", type=int, default=0, metavar="N", help="take each choice's candidate N")
    choice.add_argument("--all-choices", action="store_true", help="also time and compare every candidate")
    parser.add_argument("--brief", action="store_true", help="leave out the table of launches")
    parser.add_argument("--apart", action="store_true", help="time launches only between events")
    parser.add_argument("--prepare", action="store_true", help="only compile, which needs no GPU")
    options = parser.parse_intermixed_args(arguments)
    options.shapes = [word for word in options.words if word in SHAPES]
    try:
        names = [word for word in options.words if word not in SHAPES] or ["decode"]
        options.cases = [Case.named(name, options.device) for name in names]
    except ValueError as error:
        parser.error(str(error))
    if not options.shapes:
        parser.error(f"name a shape: {', '.join(SHAPES)}")
    return options


def _subjects(shape, gpu, options):
    model = generated_model(shape, options.layers)
    return subjects(shape, model, options.cases, options.device, gpu, options.only)


def prepare(options):
    gpu, kernels = TARGETS[PREPARED_FOR[options.device]], dict.fromkeys(probes.KERNELS)
    for shape in options.shapes:
        for subject in _subjects(shape, gpu, options):
            rounds = subject.rounds(options.choice, options.all_choices)
            for launches in (launches_for(gpu, [subject.step.program]), *(each.launches for each in rounds)):
                kernels |= dict.fromkeys(launch.kernel for launch in launches)
    build(kernels, gpu)
    print(f"{len(kernels)} kernels are ready")


@contextmanager
def _backend_for_one_model(kind, device):
    """Frees its memory at the end, while the device and its kernels stay."""
    lasting = device.owner
    try:
        with ExitStack() as device.owner:
            yield GpuBackend(kind, device, graphs=False)
    finally:
        device.owner = lasting


def _comparison_lines(timer, subject, rounds, regions, default):
    profiles = [default]
    for number, lowering in enumerate(rounds[1:], 1):
        keys = {key for key, count in subject.choices.items() if number < count}
        profiles.append(
            timer.profile(subject, lowering, regions, lambda each, keys=keys: each.choice in keys)
        )
    winners = {}
    for key, count in subject.choices.items():
        candidates = report.candidates_of(key, count, profiles)
        winners[key] = Timing.of(
            key, [report.seconds_of(groups) or float("inf") for groups in candidates]
        ).best
        yield from report.choice_lines(key, candidates, winners[key])
    for number, each in enumerate(profiles):
        verdict = "; ITS BITS DIFFER FROM ROUND 0's" * (each.logits.tobytes() != default.logits.tobytes())
        yield f"  the plan with every candidate {number}: {each.seconds * 1e3:.3f} ms{verdict}"
    if any(winners.values()):
        seconds = timer.whole(subject.lowered(winners), default.seconds)
        yield f"  the plan with those marked *: {seconds * 1e3:.3f} ms"


def profile_shape(backend, shape, options):
    found = _subjects(shape, backend.device.gpu, options)
    rounds = [subject.rounds(options.choice, options.all_choices) for subject in found]
    regions = [ops.regions_of(subject.step.program) for subject in found]
    backend.allocate(list(dict.fromkeys(region for each in regions for region in each)))
    load_alike(backend, ops.weights_of(op for subject in found for op in subject.step.program))
    backend.prepare([lowering for each in rounds for lowering in each])
    timer = Timer(backend, chains=not (options.apart or (options.brief and not options.all_choices)))
    for subject, lowerings, used in zip(found, rounds, regions, strict=True):
        profile = timer.profile(subject, lowerings[0], used)
        lines = report.profile_lines(subject.title, profile, options.brief)
        print(*lines, sep="\n", flush=True)
        if len(lowerings) > 1:
            print(*_comparison_lines(timer, subject, lowerings, used, profile), sep="\n", flush=True)


def main(arguments=None):
    options, began = parse(arguments), time.monotonic()
    if options.prepare:
        prepare(options)
        return
    with closing(open_gpu(options.device, graphs=False)) as opened:
        for shape in options.shapes:
            with _backend_for_one_model(options.device, opened.device) as backend:
                profile_shape(backend, shape, options)
            print(f"{shape} was done after {time.monotonic() - began:.1f} s", flush=True)


if __name__ == "__main__":
    gc.disable()  # it would walk the programs again and again
    main()
