"""Delete downloaded models. On a terminal it asks first."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace

from ..terminal.text import one_line


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "names", nargs="+", metavar="MODEL", help="a name that list gives, or owner/repo:FILE"
    )
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask")


def run(args: Namespace) -> int:
    from ...engine.files.local import downloaded_models
    from ...engine.files.removal import gguf_files, named_download, remove_downloads
    from ...engine.startup.memory_plan import size_text

    downloads = list({each.files: each for each in map(named_download, args.names)}.values())
    if sys.stdin.isatty() and not args.yes:
        named = ", ".join(f"{each.name} ({size_text(each.size)})" for each in downloads)
        print(one_line(f"Delete {named}? [y/N] "), end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            print("Nothing was removed.", file=sys.stderr)
            return 1
    freed = remove_downloads(downloads)
    print(one_line(f"Removed {', '.join(each.name for each in downloads)}, which freed {size_text(freed)}."))
    in_use = {model.name.partition(":")[0].lower() for model in downloaded_models()}
    for repository in sorted({each.repository.lower() for each in downloads} - in_use):
        for file in gguf_files(repository):
            print(one_line(f"Kept {repository}:{file}, which was not named."))
    return 0
