"""Measure speed over HTTP, beside llama.cpp if you have a build of it.

With no flags this runs the standard table for the device, on models with real shapes and generated
weights. A case is CLIENTS x PROMPT x OUTPUT tokens.
"""

from __future__ import annotations

import shlex
from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from pathlib import Path
from typing import get_args

from ...kernels.devices import Device
from ..bench.cases import PRESETS
from .values import comma_list, positive


def flag_list(text: str) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(text))
    except ValueError as error:
        raise ArgumentTypeError(str(error)) from None


def add_arguments(parser: ArgumentParser) -> None:
    names = ", ".join(case.name for case in PRESETS["gpu"].cases)
    what = parser.add_argument_group("what to measure").add_argument
    what(
        "--preset", type=str.lower, choices=PRESETS, help="the table of models and cases (default: by device)"
    )
    what(
        "-m",
        "--model",
        action="append",
        help="a shape to generate, such as 4b, 27b or glm-4.7-flash, or a model as for serve; may repeat",
    )
    what(
        "--cases",
        type=comma_list,
        default=["table"],
        metavar="LIST",
        help="table (the default), agents, all, embed, sizes such as 4x128x256 or 4x128x256:mtp,"
        f" or any of {names}",
    )
    what(
        "--profile", action="store_true", help="time each kernel of the cases' steps, in place of the server"
    )

    sides = parser.add_argument_group("the servers").add_argument
    sides("--device", type=str.lower, choices=get_args(Device), default="auto", help="default: auto")
    sides("-t", "--threads", type=positive, metavar="N", help="CPU threads, for both servers")
    sides(
        "--serve-flags", type=flag_list, default=(), metavar="FLAGS", help="as in --serve-flags='-ctk q8_0'"
    )
    sides("--llama-cpp", type=Path, metavar="FOLDER", help="a llama.cpp build to compare with")
    sides("--llama-flags", type=flag_list, default=(), metavar="FLAGS", help="more flags for llama-server")
    sides(
        "--llama-mtp",
        action=BooleanOptionalAction,
        help="run llama-server only with MTP, or only without (default: both, where samebit may draft)",
    )
    sides("--precise", action="store_true", help="also time samebit with --precise")
    sides(
        "--noise", action=BooleanOptionalAction, help="time samebit against itself (default: when comparing)"
    )

    how = parser.add_argument_group("method and output").add_argument
    how("--launches", type=positive, default=3, metavar="N", help="launches of each server (default: 3)")
    how("--repeats", type=positive, metavar="N", help="runs of a case in a launch (default: by the case)")
    how("--models-dir", type=Path, metavar="FOLDER", help="keep generated models here, and reuse them")
    how("--json", type=Path, metavar="FILE", help="write every sample here, after each case")


def run(args: Namespace) -> int:
    from ..bench.command import benchmark

    return benchmark(args)
