"""An OpenAI-compatible inference server for GGUF models that always gives the same bits."""

from __future__ import annotations

import argparse
import importlib
import logging
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from ... import __version__
from ...kernels.errors import SamebitError

COMMANDS = (
    "serve",
    "chat",
    "pull",
    "list",
    "remove",
    "explain",
    "replay",
    "verify",
    "bench",
    "compile",
    "tune",
    "clear-cache",
)


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see --help)\n")


def build_parser(commands: Sequence[str] = COMMANDS) -> Parser:
    # No abbreviations: a later release's flag could make one ambiguous.
    parser = Parser(prog="samebit", description=__doc__, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"samebit {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", dest="command", required=True)
    for name in commands:
        module = importlib.import_module(f".{name.replace('-', '_')}", __package__)
        summary = (module.__doc__ or "").partition("\n")[0]
        command = subparsers.add_parser(name, help=summary, description=module.__doc__, allow_abbrev=False)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def run_command(command: Callable[[], int]) -> int:
    """Runs a command with its log on stderr, and turns a fault that the user can mend into one line."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("samebit").setLevel(logging.INFO)
    try:
        return command()
    except (SamebitError, OSError) as error:
        print(f"samebit: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv

    def command() -> int:
        # Only the named command is imported, so that `serve` starts its engine sooner.
        args = build_parser(argv[:1] if argv and argv[0] in COMMANDS else COMMANDS).parse_args(argv)
        args.argv = argv  # a flag that repeats its default must still override a configuration file
        status: int = args.run(args)
        return status

    return run_command(command)
