"""What an HTTP call gives up when it ends, however it ends: its requests, and then its model."""

from contextlib import ExitStack
from contextvars import ContextVar

# A stream outlives its route, and may never be begun, so neither can be trusted to clean up.
call_scope: ContextVar[ExitStack | None] = ContextVar("call_scope", default=None)
