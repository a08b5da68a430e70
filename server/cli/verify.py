"""Check on samples, with this machine and model, that caching, batching and drafting change no bit.

It also checks kernels against float64 and, on a GPU, the model against the CPU backend.
"""

from __future__ import annotations

import json
import platform
import time
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from pathlib import Path

from ... import __version__
from ...kernels.errors import SamebitError
from ...kernels.storage import replacing
from .engine_flags import add_engine_arguments, engine_options
from .values import positive

PARTS = ("bits", "kernels", "model")
REPORT_VERSION = 1


def add_arguments(parser: ArgumentParser) -> None:
    add_engine_arguments(parser)
    add = parser.add_argument_group("checks").add_argument
    add(
        "--only",
        nargs="+",
        type=str.lower,
        choices=PARTS,
        help="run these parts, in full (default: all three, cut to what bears on the model)",
    )
    add("--full", action="store_true", help="check every kernel and every layer")
    add(
        "--prompt-tokens", type=positive, metavar="N", help="the longest prompt (default: 4200; 600 on a CPU)"
    )
    add(
        "--generated-weights",
        action="store_true",
        help="report the whole model's divergence from the CPU without judging it",
    )
    add("--report", type=Path, metavar="FILE", help="write versions, results and speeds as JSON")


def run(args: Namespace) -> int:
    import msgspec

    from ...engine.verify.run import Verification

    options = msgspec.structs.replace(engine_options(args), cache_disk=None)  # the checks erase the cache
    verification = Verification(
        options,
        args.only or PARTS,
        args.prompt_tokens,
        judge_divergence=not args.generated_weights,
        with_speeds=bool(args.report),
        full=args.full or bool(args.only),
    )
    findings, began = [], time.perf_counter()
    try:
        for finding in verification.findings():
            findings.append(finding)
            elapsed = f"[at {time.perf_counter() - began:.1f} s]"
            print(f"{finding.name:<40} {finding.verdict:<9} {finding.detail} {elapsed}", flush=True)
    except SamebitError as error:
        verification.facts["error"] = str(error)
        raise
    finally:  # a device that fails half-way is what a report is most wanted for
        if args.report:
            report = {
                "version": REPORT_VERSION,
                "samebit": __version__,
                "python": platform.python_version(),
                "system": platform.platform(),
                "options": msgspec.to_builtins(options),
                "full": verification.full,
                **verification.facts,
                "seconds": verification.seconds,
                "results": [asdict(finding) for finding in findings],
            }
            with replacing(args.report) as partial:
                partial.write_text(json.dumps(report, indent=2) + "\n")
    print()
    for stage, seconds in (*verification.seconds.items(), ("in all", time.perf_counter() - began)):
        print(f"{seconds:7.1f} s  {stage}")
    failures = sum(finding.verdict == "FAIL" for finding in findings)
    passes = sum(finding.verdict == "pass" for finding in findings)
    summary = f"{failures} checks FAILED" if failures else f"all {passes} checks passed"
    print(f"\n{summary} on {verification.facts['device']}")
    return 1 if failures else 0
