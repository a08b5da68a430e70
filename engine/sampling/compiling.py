"""Holds jobs back while their grammars compile on other threads, so that no step waits for one."""

from __future__ import annotations

from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

from ..protocol import Job, ReplyTokens, Submit
from .constraint import CompiledGrammar, Constraints

KEPT_GRAMMARS = 32
THREADS = 2  # llguidance lets go of the interpreter while it compiles
LARGE_GRAMMAR = 2**13  # characters; a shorter one, or a mere thinking budget, waits for none this long

_Key = tuple[str | None, ReplyTokens]


def _key(job: Job) -> _Key:
    assert job.constraint
    return job.constraint.grammar, job.reply_tokens


class GrammarQueue:
    def __init__(self, constraints: Constraints) -> None:
        self._constraints = constraints
        self._small = ThreadPoolExecutor(THREADS, "small grammars")
        self._large = ThreadPoolExecutor(THREADS, "large grammars")
        self._grammars: dict[_Key, Future[CompiledGrammar]] = {}  # least recently used first
        self._held: dict[int, tuple[Submit, Future[CompiledGrammar]]] = {}

    def __len__(self) -> int:
        return len(self._held)

    def add(self, command: Submit) -> None:
        key = _key(command.job)
        threads = self._small if len(key[0] or "") < LARGE_GRAMMAR else self._large
        grammar = self._grammars.pop(key, None) or threads.submit(self._constraints.compile, *key)
        self._grammars[key], self._held[command.id] = grammar, (command, grammar)
        if len(self._grammars) > KEPT_GRAMMARS:
            del self._grammars[next(iter(self._grammars))]

    def cancel(self, job_id: int) -> bool:
        """Says whether the job was here. A grammar that nobody waits for is not begun."""
        if job_id not in self._held:
            return False
        command, grammar = self._held.pop(job_id)
        if all(other is not grammar for _, other in self._held.values()) and grammar.cancel():
            self._grammars.pop(_key(command.job), None)
        return True

    def take_ready(self, patience: float) -> list[tuple[Submit, Future[CompiledGrammar]]]:
        """Waits up to `patience` seconds for the first."""
        if patience:
            wait({grammar for _, grammar in self._held.values()}, patience, FIRST_COMPLETED)
        return [self._held.pop(job_id) for job_id, (_, grammar) in list(self._held.items()) if grammar.done()]

    def close(self) -> None:
        for threads in (self._small, self._large):
            threads.shutdown(wait=False, cancel_futures=True)
