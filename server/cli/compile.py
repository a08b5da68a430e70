"""Build a model's GPU kernels with no GPU present, and print what each one uses.

The kernels go into the kernel cache, where `samebit serve` finds them if it is given the same flags.
"""

from __future__ import annotations

import shutil
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ...kernels.gpu.targets import TARGETS, target_named
from .engine_flags import add_engine_arguments, engine_options
from .mmproj import with_tower


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--target", default="gfx1151", help=f"{', '.join(TARGETS)} (default: %(default)s)")
    parser.add_argument("--out", type=Path, metavar="DIR", help="also write the code objects to this folder")
    add_engine_arguments(parser)


def run(args: Namespace) -> int:
    from ...engine.files.model_file import ModelFile
    from ...engine.startup.programs import programs_for
    from ...kernels.gpu.compiler.rtc import compiler_version
    from ...kernels.gpu.report import compile_programs

    gpu = target_named(args.target)
    compiler = compiler_version(gpu.vendor)
    if args.out:
        args.out.mkdir(parents=True, exist_ok=True)
    options = engine_options(args)
    options, _ = with_tower(args, options, ModelFile(options.model))
    reports = compile_programs(gpu, programs_for(options, "rocm" if gpu.vendor == "amd" else "cuda"))

    print(f"{'VGPRs':>5}  {'spills':>6}  {'scratch':>7}  {'LDS':>6}  kernel")
    for report in reports:
        used = report.resources
        figures = f"{used.registers:5}  {used.spills:6}  {used.scratch_bytes:7}  {report.shared_bytes:6}"
        print(f"{figures}  {report.kernel.label}")
    objects = {report.path for report in reports}
    if args.out:
        for path in objects:
            shutil.copyfile(path, args.out / path.name)
    in_memory = sum(bool(report.resources.spills or report.resources.scratch_bytes) for report in reports)
    print(f"{len(reports)} kernels for {gpu.arch}, built by {compiler}; {in_memory} spill or use scratch")
    print(f"{len(objects)} code objects in {args.out or reports[0].path.parent}")
    return 0
