"""Tries whether grammars compile, and keeps that work away from the requests that need none.

A request is prepared on the common threads, as far as remembered verdicts take it. At a new grammar it
starts over on threads kept for small grammars, and at a large one on a third set. Neither the thread nor
the memory changes a verdict: a grammar's size alone decides how it is tried.
"""

from __future__ import annotations

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from math import inf
from typing import TypeVar

from ..cancellation import run_cancellable, stop_if_abandoned
from .child import TrialChild, TrialUnfinished
from .compiler import compile_fault

T = TypeVar("T")

SAFE_LENGTH = 2**13  # too short to hold a dangerous chain, so it needs no child
SMALL_THREADS = 4
LARGE_THREADS = 2
MOST_REQUESTS = 1024  # that use or wait for one set of threads
REMEMBERED = 2**15


class _WrongThread(BaseException):
    """The request must start over, on threads that take larger grammars."""


@dataclass
class _Lane:
    threads: ThreadPoolExecutor
    longest: float  # it takes grammars shorter than this
    requests: int = 0

    async def run(self, prepare: Callable[[], T]) -> T:
        if self.requests >= MOST_REQUESTS:
            raise TrialUnfinished(f"{MOST_REQUESTS} other requests wait for the compiler")
        self.requests += 1
        try:
            return await _run(prepare, self.longest, self.threads)
        finally:
            self.requests -= 1


_small = _Lane(ThreadPoolExecutor(SMALL_THREADS, "small grammars"), SAFE_LENGTH)
_large = _Lane(ThreadPoolExecutor(LARGE_THREADS, "large grammars"), inf)
# Outside a request, the thread is the caller's own.
_longest: ContextVar[float] = ContextVar("longest_grammar", default=inf)
_child: ContextVar[TrialChild | None] = ContextVar("trial_child", default=None)
_faults: OrderedDict[bytes, str] = OrderedDict()  # by digest; agents send the same tools with every request
_faults_lock = threading.Lock()


async def run_with_trials(prepare: Callable[[], T]) -> T:
    """Runs work that may meet grammars, on a thread. It may be begun again, so it must change nothing."""
    with suppress(_WrongThread):
        return await _run(prepare, 0, None)
    with suppress(_WrongThread):
        return await _small.run(prepare)
    return await _large.run(prepare)


async def _run(prepare: Callable[[], T], longest: float, threads: ThreadPoolExecutor | None) -> T:
    def work() -> T:
        with TrialChild() as child:
            _longest.set(longest)
            _child.set(child)
            return prepare()

    return await run_cancellable(work, threads)


def require_grammar_thread(grammar: str) -> None:
    """Comes before any slow work on a grammar. Remember the result, so that later requests stay put."""
    stop_if_abandoned()
    if len(grammar) >= _longest.get():
        raise _WrongThread


def grammar_fault(grammar: str) -> str:
    """Why a grammar cannot be compiled, in one line; nothing if it can. Raises TrialUnfinished."""
    digest = hashlib.sha256(grammar.encode()).digest()
    if (fault := _faults.get(digest)) is None:
        fault = _try(grammar)
    with _faults_lock:
        _faults[digest] = fault
        _faults.move_to_end(digest)
        if len(_faults) > REMEMBERED:
            _faults.popitem(last=False)
    return fault


def _try(grammar: str) -> str:
    require_grammar_thread(grammar)
    if len(grammar) < SAFE_LENGTH:
        return compile_fault(grammar)
    if child := _child.get():
        return child.fault(grammar)
    with TrialChild() as child:
        return child.fault(grammar)
