"""Predicts speeds on Strix Halo, with no GPU. Nothing that it prints was timed: see docs/predictions.md.

python -m tests.rocm.predict                                    every published case
python -m tests.rocm.predict -m 27b -c prefill-4k --kernels     one case, launch by launch
python -m tests.rocm.predict -m 27b -c prefill-32k --only attend
python -m tests.rocm.predict --product Q4_K 17408 5120 1024 --gated
python -m tests.rocm.predict --record                           after a change to the kernels
"""

import argparse
import json
import os
import sys

from samebit.engine.files.synthetic.shapes import SHAPES
from samebit.kernels.errors import SamebitError
from samebit.kernels.memory import TENSOR_TYPES
from samebit.kernels.table import BUCKETS
from tests.rocm.cost import figures, report
from tests.rocm.cost.cases import CASES, PUBLISHED, predict, usual_cases
from tests.rocm.cost.constants import ENDS, ONE_AT_A_TIME
from tests.rocm.cost.device import EVERY_ROUND, SAMPLED_ROUNDS, CountingDevice, KernelFault
from tests.rocm.cost.product import product_step
from tests.rocm.cost.surveyor import ROUTINGS, Surveyor
from tests.rocm.toolchain import Unavailable, clang_root, stand_in_root

TYPES = {kind.name: kind for kind in TENSOR_TYPES}
STEP_SIZES = [size for size in BUCKETS if size >= 64]  # smaller ones cannot hold every case


def _parser():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("-m", "--model", nargs="+", type=str.lower, choices=SHAPES, default=list(PUBLISHED), metavar="SHAPE")
    add("-c", "--case", nargs="+", type=str.lower, choices=CASES, metavar="CASE", help=" ".join(CASES))
    add("--routing", nargs="+", choices=ROUTINGS, default=list(ROUTINGS), help="of a model with experts")
    add("--batch-tokens", type=int, choices=STEP_SIZES, metavar="N", help="the rows of a prefill step")
    add("--clang", action="store_true", help="compile with clang-22 in place of hiprtc")
    add("--kernels", action="store_true", help="print each case's launches")
    add("--only", default="", metavar="WORDS", help="just the kernels with these in their name and macros")
    add("--choice", type=int, default=0, metavar="N", help="the Nth launch shape of those that `tune` tries")
    add("--unsampled", action="store_true", help="pass every workgroup through the caches, which is slow")
    add("--each-constant", action="store_true", help="print what each constant's range does by itself")
    add("--product", nargs=4, metavar=("TYPE", "ROWS", "COLUMNS", "TOKENS"), help="one, in each launch shape")
    add("--gated", action="store_true", help="the product is a gate and up pair")
    add("--experts", nargs=2, type=int, default=(0, 0), metavar=("ALL", "USED"), help="it is a block of them")
    add("--json", action="store_true", help="print tok/s alone, as they are recorded")
    add("--record", action="store_true", help="write the figures that CI guards, and the table in the docs")
    return parser


def _product_sizes(parser, args):
    name, *sizes = args.product
    if name.upper() not in TYPES:
        parser.error(f"the type must be one of {' '.join(TYPES)}")
    if not all(size.isdecimal() and int(size) for size in sizes):
        parser.error("rows, columns and tokens must be positive whole numbers")
    (rows, columns, tokens), (experts, used) = map(int, sizes), args.experts
    block = 256 if "_K" in name.upper() or name.upper().startswith("IQ") else 32
    if columns % block or (experts and rows % block) or tokens > BUCKETS[-1]:
        parser.error(f"the columns must be a multiple of {block}, and the tokens at most {BUCKETS[-1]}")
    if (experts or used) and not 0 < used <= experts:
        parser.error("a token uses from one to all of the experts")
    return TYPES[name.upper()], rows, columns, tokens, args.gated, experts, used


def print_product(device, sizes, routings):
    program, host = product_step(*sizes)
    for choice in range(max(Surveyor(device).lowered(program).candidates.values(), default=1)):
        for routing in routings:
            launches = Surveyor(device, choice).survey(program, host, routing)
            total = sum(each.survey.seconds() for each in launches)
            print(f"choice {choice}, {routing}" if len(routings) > 1 else f"choice {choice}", end=": ")
            print(f"{total * 1e6:,.1f} us, predicted", *report.launch_lines(launches), sep="\n", flush=True)


def predictions(device, args):
    surveyor = Surveyor(device, args.choice, args.only)
    for shape in args.model:
        for case in args.case or usual_cases(shape):
            for routing in args.routing if getattr(SHAPES[shape], "experts", 0) else [""]:
                yield (
                    shape,
                    case,
                    routing,
                    predict(surveyor, shape, case, routing or "even", args.batch_tokens),
                )


def print_cases(device, args):
    print("Predicted, not timed. `slow` and `fast` have every constant at that end of its range.")
    if not args.only:
        print(report.CASE_HEADING)
    for shape, case, routing, prediction in predictions(device, args):
        if args.only:
            print(shape, case, routing, "" if prediction.launches else "has no such kernel")
        else:
            print(report.case_line(shape, case, routing, prediction))
        if args.each_constant and prediction.launches:
            print(*report.constant_lines(prediction), sep="\n")
        if (args.kernels or args.only) and prediction.launches:
            print(*report.launch_lines(prediction.launches), "", sep="\n")
        sys.stdout.flush()


def main():
    parser = _parser()
    args = parser.parse_args()
    if args.json and args.only:
        parser.error("--only leaves launches out, so it gives no tok/s")
    sizes = args.product and _product_sizes(parser, args)
    try:
        if args.record:
            return figures.record()
        os.environ["ROCM_PATH"] = str(clang_root() if args.clang else stand_in_root())
        varied = [end for ends in ONE_AT_A_TIME.values() for end in ends] if args.each_constant else []
        device = CountingDevice([*ENDS, *varied], EVERY_ROUND if args.unsampled else SAMPLED_ROUNDS)
        if sizes:
            print_product(device, sizes, args.routing if args.experts[0] else ["even"])
        elif args.json:
            print(json.dumps(dict(figures.entry(*each) for each in predictions(device, args)), indent=1))
        else:
            print_cases(device, args)
    except (Unavailable, SamebitError, KernelFault) as reason:
        sys.exit(str(reason))


if __name__ == "__main__":
    main()
