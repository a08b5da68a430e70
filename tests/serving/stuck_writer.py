"""An engine whose disk stops for good in the middle of its second state."""

import os
import sys
import threading
from pathlib import Path

from samebit.engine import process
from samebit.engine.cache.disk.entry import EntryWriter

finish = EntryWriter.finish


def stuck(self, file):
    if any(Path(os.environ["SAMEBIT_CACHE"]).glob("prefixes/states/*")) and self.nbytes > 2**20:
        print("the writer is stuck", file=sys.stderr, flush=True)
        threading.Event().wait()
    finish(self, file)


if __name__ == "__main__":
    EntryWriter.finish = stuck
    sys.exit(process.main())
