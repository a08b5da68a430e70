"""The text of the C kernels' declared.h."""

from __future__ import annotations

from functools import cache

from .. import ops, table
from . import scratch
from .calls import FUNCTIONS, PANEL, C


@cache
def header() -> str:
    constants = {**ops.CONSTANTS, "PANEL": PANEL, **scratch.CONSTANTS}
    includes = "#include <assert.h>\n#include <stdint.h>\n\n"
    return includes + C.header(constants, table.RECORDS, FUNCTIONS.values())
