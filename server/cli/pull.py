"""Download models from Hugging Face, and say whether they run here."""

from __future__ import annotations

import signal
import sys
from argparse import ArgumentParser, Namespace

from ...kernels.errors import SamebitError
from ..terminal.text import one_line
from .mmproj import fetch_own_tower
from .model_facts import add_device_arguments, facts_of


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("names", nargs="+", metavar="MODEL", help="owner/repo, or owner/repo:QUANT")
    parser.add_argument(
        "--with-head", action="store_true", help="also fetch the separate MTP head (mtp-*.gguf)"
    )
    parser.add_argument("--no-mmproj", action="store_true", help="do not fetch the vision tower")
    add_device_arguments(parser)


def run(args: Namespace) -> int:
    from ...engine.files.importer.cache import imported_copy
    from ...engine.files.local import LocalModel, downloaded_models
    from ...engine.files.locate import from_hub, split_repository
    from ...engine.startup.memory_plan import size_text

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))  # partial files are cleaned up
    wanted = []
    for name in args.names:
        if not (parts := split_repository(name)):
            raise SamebitError(f"{name} is not the name of a download, such as owner/repo:Q4_K_M")
        wanted.append(parts)
    for name, (repository, quant) in zip(args.names, wanted, strict=True):
        path = from_hub(repository, quant, head=False)
        if args.with_head:
            from_hub(repository, None, head=True)
        if not args.no_mmproj:
            fetch_own_tower(repository, path)
        listed = (
            model
            for model in downloaded_models()
            if path == (imported_copy(model.path) if model.path.is_dir() else model.path)
        )
        (facts,) = facts_of([next(listed, LocalModel(name, path, (path,)))], args)
        print(one_line(f"{facts.name} is downloaded ({size_text(facts.size)}). Runs here: {facts.verdict}"))
    return 0
