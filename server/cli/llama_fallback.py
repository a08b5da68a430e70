"""Replaces this process with a real llama-server, for what samebit cannot run."""

from __future__ import annotations

import csv
import io
import logging
import os
import shutil
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NoReturn

from ...kernels.errors import SamebitError, Unsupported
from .engine_flags import extra_shards
from .llama_flags import ADAPTERS, UNDERSTOOD, grouped
from .server_flags import api_keys

log = logging.getLogger(__name__)

FALLBACK_VARIABLE = "SAMEBIT_FALLBACK"

# Our own flags and values that change a reply or the device, as llama-server says them.
THEIR_FLAGS = {"--max-tokens": "--n-predict"}
THEIR_VALUES = {("--device", "cpu"): "none", ("--pooling", "first"): "cls"}
ANY_GPU = ("auto", "rocm", "cuda")  # llama-server takes the one that it was built for


def add_fallback_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--fallback",
        default=os.environ.get(FALLBACK_VARIABLE),
        metavar="PATH",
        help=f"a llama-server for LoRAs and models that samebit cannot run (default: ${FALLBACK_VARIABLE})",
    )


def hand_over_if_needed(args: Namespace, argv: Sequence[str], parser: ArgumentParser) -> None:
    """Returns only if the model is samebit's to run, or to refuse. No device has been opened yet."""
    reason = next(
        (f"samebit cannot apply {each.flag}" for each in grouped(argv) if each.flag in ADAPTERS), ""
    )
    if not args.fallback or args.model is None:  # one llama-server cannot stand in for one of many models
        if reason:
            raise SamebitError(f"{reason}: merge it into the model, or name a llama-server with --fallback")
        return

    from ...engine.files.locate import locate_model
    from ...engine.models.support import check_supported

    model = locate_model(args.model)
    try:
        check_supported(model, extra_shards(args))
    except Unsupported as error:
        reason = str(error)
    program = shutil.which(os.path.expanduser(args.fallback))  # noqa: PTH111 - a Path would drop a leading ./
    if program and reason:
        log.warning("handing over to %s, so the same-bits promise does not apply: %s", program, reason)
        _become(program, list(their_arguments(argv, parser, model)), api_keys(args))
    if not program:
        missing = f"the fallback {args.fallback} is not an executable file"
        if reason:
            raise SamebitError(f"{reason}, and {missing}")
        log.warning("%s; this model does not need it", missing)


def their_arguments(argv: Sequence[str], parser: ArgumentParser, model: Path) -> Iterator[str]:
    """The command line less our own flags, at any of which llama-server would stop."""
    ours = {flag for action in parser._actions for flag in action.option_strings} - set(UNDERSTOOD)
    for argument in grouped(argv):
        flag, value = argument.flag, "".join(argument.values[:1]).lower()
        if flag in THEIR_FLAGS:
            yield from (THEIR_FLAGS[flag], *argument.values)
        elif (flag, value) in THEIR_VALUES:
            yield from (argument.spelling, THEIR_VALUES[flag, value])
        elif flag == "--model":  # it cannot choose from a folder or a repository
            is_file = Path(argument.values[0]).is_file()
            yield from (argument.spelling, argument.values[0] if is_file else str(model))
        elif not (flag in ours or flag == "--api-key-file" or (flag == "--device" and value in ANY_GPU)):
            yield from (argument.spelling, *argument.values)


def _become(program: str, arguments: list[str], keys: Sequence[str]) -> NoReturn:
    """Keeps the process id, which is all that Lemonade watches and signals."""
    # Without its variable, a fallback that is samebit again fails and does not loop.
    dropped = (FALLBACK_VARIABLE, "LLAMA_ARG_API_KEY_FILE", "LLAMA_ARG_DRAFT_MAX")
    environment = {name: value for name, value in os.environ.items() if name not in dropped}
    if keys:  # llama-server would not see our variable, and would take a key file's comments for keys
        row = io.StringIO()
        csv.writer(row, lineterminator="").writerow(keys)
        environment["LLAMA_API_KEY"] = row.getvalue()
    folder = Path(program).resolve().parent
    if any(folder.glob("*.so*")):  # as in Lemonade's own builds, for which it does the same
        paths = [str(folder), environment.get("LD_LIBRARY_PATH")]
        environment["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, paths))
    try:
        os.execve(program, [program, *arguments], environment)
    except OSError as error:
        raise SamebitError(f"cannot run the fallback {program}: {error.strerror}") from None
