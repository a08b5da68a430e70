"""An engine process that orders its work as it does on a GPU, on any device."""

import sys

from samebit.engine import process

if __name__ == "__main__":
    process.WORK_BY_THEMSELVES += ("cpu",)
    sys.exit(process.main())
