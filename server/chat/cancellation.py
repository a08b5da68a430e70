"""Work on a thread, which stops once its client has left. A thread cannot be stopped from outside."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Executor
from contextvars import ContextVar, copy_context
from typing import TypeVar

T = TypeVar("T")

_abandoned: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)


class Abandoned(BaseException):
    """As with a task's cancellation, no `except Exception` may take it for a fault of the request."""


async def run_cancellable(work: Callable[[], T], threads: Executor | None = None) -> T:
    """Cancelled, the work is never begun, or else ends at its next `stop_if_abandoned`."""
    context, abandoned = copy_context(), threading.Event()
    context.run(_abandoned.set, abandoned)
    try:
        return await asyncio.get_running_loop().run_in_executor(threads, context.run, work)
    finally:
        abandoned.set()


def stop_if_abandoned() -> None:
    if (abandoned := _abandoned.get()) and abandoned.is_set():
        raise Abandoned
