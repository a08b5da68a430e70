"""Closes a think block that the model was about to end its reply in, so that an answer follows.

Nothing here runs until a reply chooses an end token: until then it has no mask, and drafts as any other.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence

from ..protocol import Job, ThoughtSpec, Token
from ..text.reply import reply_bytes
from ..text.thought import Thought
from .constraint import Constraint, Constraints
from .walks import Walk

PATIENCE = 4  # blank tokens after the tag, after which the reply may end without an answer


def unclosed_thought(spec: ThoughtSpec, reply: bytes) -> Thought | None:
    """The thought that a reply is in, unless the turn may end there."""
    if spec.start is not None:
        before, start, reply = reply.partition(spec.start.encode())
        if not start or before.strip():
            return None
    if spec.content_header and (spec.content_header.encode() in reply or spec.gap.encode() in reply):
        return None  # another message has begun, even if this one's end was lost
    thought = Thought(spec.end.encode(), spec.gap.encode()).after(reply)
    return thought if isinstance(thought, Thought) and not _ends_in_call(spec, reply) else None


def _ends_in_call(spec: ThoughtSpec, reply: bytes) -> bool:
    closed = spec.call_end is not None and reply.rstrip().endswith(spec.call_end.encode())
    return closed and (spec.call_start is None or spec.call_start.encode() in reply)


class Closing:
    """Stands in for a reply's constraint: it forces the tag, then bars the end until the answer has begun.

    Tokens alone do not show that a tag was forced, so a job cannot resume from within a closing. Its tokens
    are therefore reported together at its end. After a restart the model chooses the same end token again.
    """

    def __init__(
        self, constraints: Constraints, job: Job, thought: Thought, header: str, inner: Constraint | None
    ) -> None:
        self._table = constraints.table(job.reply_tokens)
        self._no_end = ~self._table.mask(job.stop_tokens)
        self._patience = PATIENCE
        # What may come between the forced tag and the answer, and what has come.
        self._framing = (thought.end + thought.gap + header.encode()).removeprefix(thought.tag)
        self._written = b""
        self.inner = inner
        self.forced = deque(self._table(thought.rest_of_tag))
        self.withheld: list[Token] = []

    @staticmethod
    def needed(
        constraints: Constraints, job: Job, tokens: list[int], inner: Constraint | None
    ) -> Closing | None:
        """`tokens` are the prompt and the reply before its end token."""
        if job.thought is None:
            return None
        reply = tokens[len(job.prompt) :]
        texts = {token: reply_bytes(constraints.vocabulary, job.reply_tokens, token) for token in set(reply)}
        thought = unclosed_thought(job.thought, b"".join(map(texts.__getitem__, reply)))
        return Closing(constraints, job, thought, job.thought.content_header, inner) if thought else None

    @property
    def done(self) -> bool:
        return not self._patience

    def walk(self, drafts: Sequence[int]) -> Walk:
        """For the next token only: a closing takes no drafts."""
        if self.forced:
            return [self._table.mask([self.forced[0]])]
        allowed = (yield from self.inner.walk(()))[0] if self.inner else None
        if allowed is None:
            return [self._no_end]
        return [allowed & self._no_end if (allowed & self._no_end).any() else allowed]

    def accept(self, token: int) -> None:
        if self.inner:
            self.inner.accept(token)
        if self.forced:
            self.forced.popleft()
            return
        text = self._table.texts[token]
        self._written += text
        if not text.strip():
            self._patience -= 1
        elif not self._framing.startswith(self._written):
            self._patience = 0
