"""Holds jobs back while their grammars compile on other threads, so that no step waits for one.

Replies that share a compiled grammar make their masks in turn. So a grammar is compiled again for a job that
finds all of its copies in use.
"""

from __future__ import annotations

from collections.abc import Container
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import NamedTuple

from ..protocol import ReplyTokens, Submit
from .constraint import CompiledGrammar, Constraints

KEPT_GRAMMARS = 64  # copies count
THREADS = 2  # llguidance lets go of the interpreter while it compiles
LARGE_GRAMMAR = 2**13  # characters; a shorter one, or a mere thinking budget, waits for none this long
MOST_COPIES = 16
COPIED_CHARACTERS = 2**20  # in all copies of one grammar


class _Key(NamedTuple):
    grammar: str | None
    reply: ReplyTokens
    copy: int


class _Copy(NamedTuple):
    compiled: Future[CompiledGrammar]
    jobs: set[int]  # some may have ended


class GrammarQueue:
    def __init__(self, constraints: Constraints, started: Container[int]) -> None:
        """`started` has the ids of the jobs that have left this queue, for as long as they last."""
        self._constraints, self._started = constraints, started
        self._small = ThreadPoolExecutor(THREADS, "small grammars")
        self._large = ThreadPoolExecutor(THREADS, "large grammars")
        self._copies: dict[_Key, _Copy] = {}  # least recently used first
        self._held: dict[int, tuple[Submit, Future[CompiledGrammar]]] = {}

    def __len__(self) -> int:
        return len(self._held)

    def add(self, command: Submit) -> None:
        assert command.job.constraint
        grammar, reply = command.job.constraint.grammar, command.job.reply_tokens
        copies = max(1, min(MOST_COPIES, COPIED_CHARACTERS // len(grammar))) if grammar else 1
        key = min((_Key(grammar, reply, copy) for copy in range(copies)), key=self._count_users)
        threads = self._small if len(grammar or "") < LARGE_GRAMMAR else self._large
        known = self._copies.pop(key, None)
        self._copies[key] = copy = known or _Copy(
            threads.submit(self._constraints.compile, grammar, reply), set()
        )
        copy.jobs.add(command.id)
        self._held[command.id] = command, copy.compiled
        if len(self._copies) > KEPT_GRAMMARS:
            del self._copies[next(iter(self._copies))]

    def cancel(self, job_id: int) -> bool:
        """Says whether the job was here. A grammar that nobody waits for is not begun."""
        if job_id not in self._held:
            return False
        _, grammar = self._held.pop(job_id)
        if all(other is not grammar for _, other in self._held.values()) and grammar.cancel():
            self.forget(job_id)
        return True

    def forget(self, job_id: int) -> None:
        """No later job gets this one's copy."""
        self._copies = {key: copy for key, copy in self._copies.items() if job_id not in copy.jobs}

    def take_ready(self, patience: float) -> list[tuple[Submit, Future[CompiledGrammar]]]:
        """Waits up to `patience` seconds for the first."""
        if patience:
            wait({grammar for _, grammar in self._held.values()}, patience, FIRST_COMPLETED)
        return [self._held.pop(job_id) for job_id, (_, grammar) in list(self._held.items()) if grammar.done()]

    def close(self) -> None:
        for threads in (self._small, self._large):
            threads.shutdown(wait=False, cancel_futures=True)

    def _count_users(self, key: _Key) -> int:
        if key not in self._copies:
            return 0
        jobs = self._copies[key].jobs
        jobs -= {job for job in jobs if job not in self._held and job not in self._started}
        return len(jobs)
