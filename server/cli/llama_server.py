"""`samebit serve` with llama-server's command line, for Lemonade to launch in its place."""

from __future__ import annotations

import logging
import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from ... import __version__
from . import serve
from .drafts import drop_missing_drafter, possible_drafts
from .llama_arguments import translate, warn_unknown
from .llama_fallback import add_fallback_argument, hand_over_if_needed
from .main import Parser, run_command
from .server_flags import KEY_VARIABLE

log = logging.getLogger(__name__)


def build_parser() -> Parser:
    parser = Parser(prog="samebit-llama-server", description=__doc__, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"samebit {__version__}")
    add_fallback_argument(parser)
    serve.add_arguments(parser)
    return parser


def parse(argv: Sequence[str]) -> tuple[Namespace, dict[str, Any]]:
    """The arguments of `serve`, and the settings that it has no flag for."""
    translation = translate(argv, os.environ)
    args, unknown = build_parser().parse_known_args(translation.arguments)
    for argument in unknown:
        warn_unknown(argument)
    args.argv = translation.arguments
    args.chat_template_kwargs = translation.template_kwargs
    # A server that llama-server's variable had locked must not come up open.
    if not args.api_key and (key := os.environ.get("LLAMA_API_KEY")):
        args.api_key = [key, os.environ.get(KEY_VARIABLE, "")]
    overrides: dict[str, Any] = {"llama_mode": True}
    if not translation.prefill_assistant:
        overrides["prefill_assistant"] = False
    if translation.chat_template:
        overrides["chat_template"] = translation.chat_template
    return args, overrides


def main(argv: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv

    def start() -> int:
        args, overrides = parse(words)
        serve.prepare_process()
        hand_over_if_needed(args, words, build_parser())
        if args.try_mmproj and args.model is None:
            log.warning("ignoring --mmproj, which is for one model: each of many has its own beside it")
            args.try_mmproj = None
        if args.model_draft:
            drop_missing_drafter(args)
        return serve.run(args, possible_drafts, **overrides)

    return run_command(start)
