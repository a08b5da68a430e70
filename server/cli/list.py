"""List the downloaded models, or a folder's, with their sizes and whether they run here."""

from __future__ import annotations

import json
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

import msgspec

from ...kernels.errors import SAMEBIT
from ..terminal.text import one_line
from .model_facts import add_device_arguments, facts_of


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--models-dir", type=Path, metavar="FOLDER", help="list this folder's models")
    parser.add_argument("--json", action="store_true", help="print them as JSON")
    add_device_arguments(parser)


def run(args: Namespace) -> int:
    from ...engine.files.local import downloaded_models, folder_models
    from ...engine.startup.memory_plan import size_text

    models = facts_of(folder_models(args.models_dir) if args.models_dir else downloaded_models(), args)
    if args.json:
        print(json.dumps(msgspec.to_builtins(models)))
    elif not models:
        hint = f"No model is downloaded. Get one with: {SAMEBIT} pull OWNER/REPO:QUANT"
        print(f"There is no model in {args.models_dir}." if args.models_dir else hint, file=sys.stderr)
    else:
        rows = [("NAME", "SIZE", "RUNS HERE")]
        rows += [(one_line(each.name), size_text(each.size), one_line(each.verdict)) for each in models]
        width = max(len(name) for name, _, _ in rows)
        print("\n".join(f"{name:<{width}}  {size:>10}  {verdict}" for name, size, verdict in rows))
    return 0
