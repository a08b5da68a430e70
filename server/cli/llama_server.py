"""`samebit serve` with llama-server's command line, for Lemonade to launch in its place."""

from __future__ import annotations

import logging
import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from ... import __version__
from ...kernels.errors import SamebitError
from . import serve
from .llama_arguments import translate, warn_unknown
from .llama_fallback import add_fallback_argument, hand_over_if_needed
from .main import Parser, run_command
from .server_flags import KEY_VARIABLE

if TYPE_CHECKING:
    from ...engine.options import EngineOptions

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


def possible_drafts(options: EngineOptions) -> EngineOptions:
    """Drafts change no reply, so a kind that cannot be had is not worth a failed start."""
    from ...engine.startup.opening import open_model
    from ...kernels.table import MAX_DRAFTS

    if options.draft_max and options.draft_max > MAX_DRAFTS:
        log.warning("drafting at most %d tokens, not %d", MAX_DRAFTS, options.draft_max)
        options = replace(options, draft_max=MAX_DRAFTS)
    if options.draft_model:
        try:
            open_model(options)
        except SamebitError as reason:
            log.warning("ignoring --model-draft: %s", reason)
            options = replace(options, draft_model=None)
    if options.draft == "mtp" and not open_model(options).mtp_head:
        log.warning("the model has no MTP head; using --draft auto")
        options = replace(options, draft="auto")
    return options


def drop_missing_drafter(args: Namespace) -> None:
    from ...engine.files.locate import locate_model

    try:
        args.model_draft = str(locate_model(args.model_draft, head=True))
    except SamebitError as reason:
        log.warning("ignoring --model-draft: %s", reason)
        args.model_draft = None


def main(argv: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv

    def start() -> int:
        args, overrides = parse(words)
        serve.exit_on_sigterm()
        hand_over_if_needed(args, words, build_parser())
        if args.model_draft:
            drop_missing_drafter(args)
        return serve.run(args, possible_drafts, **overrides)

    return run_command(start)
