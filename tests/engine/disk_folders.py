"""A cache on disk that is a test's own."""

import os
from contextlib import contextmanager
from unittest.mock import patch

from samebit.engine.cache.disk.folder import folder_path
from samebit.kernels.storage import cache_dir

SHARED = ("kernels", "identities", "tuning", "checks")


@contextmanager
def private_cache(path):
    """Makes `path` the SAMEBIT_CACHE, with the usual one's kernels. Gives the folder of prefixes."""
    path.mkdir(exist_ok=True)
    for name in SHARED:
        (cache_dir() / name).mkdir(parents=True, exist_ok=True)
        (path / name).symlink_to((cache_dir() / name).resolve())
    with patch.dict(os.environ, SAMEBIT_CACHE=str(path)):
        yield folder_path()


def stored_files(folder, kind="*"):
    return sorted(path for path in folder.glob(f"{kind}/*") if path.parent.name != "partial")


def size_of(folder):
    """What `du` would say, or the files' lengths if they are more."""
    statuses = [path.lstat() for path in (folder, *folder.rglob("*"))]
    return sum(max(status.st_size, status.st_blocks * 512) for status in statuses)
