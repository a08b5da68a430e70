"""Delete the prompts that --cache-disk has stored, for all models.

Servers may go on running. Compiled kernels, tuning files and models stay.
"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    """It has none: SAMEBIT_CACHE names the folder."""


def run(args: Namespace) -> int:
    from ...engine.cache.disk.folder import DiskFolder, folder_path
    from ...engine.startup.memory_plan import size_text

    path = folder_path()
    files, nbytes = DiskFolder(path, limit=0).clear() if path.exists() else (0, 0)
    print(f"deleted {files} files, {size_text(nbytes)}, from {path}")
    return 0
