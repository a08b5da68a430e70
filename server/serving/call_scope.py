"""What an HTTP call gives up when it ends, however it ends: its requests, and then its model."""

from collections.abc import Callable
from contextlib import ExitStack
from contextvars import ContextVar

# A stream outlives its route, and may never be begun, so neither can be trusted to clean up.
call_scope: ContextVar[ExitStack | None] = ContextVar("call_scope", default=None)

# A registry calls this when the present call must wait for its model.
on_wait: ContextVar[Callable[[], None]] = ContextVar("on_wait", default=lambda: None)
