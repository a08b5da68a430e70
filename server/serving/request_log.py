"""One line for each request, with its speeds."""

from __future__ import annotations

import logging
from dataclasses import dataclass

from ...engine.text.tokenizer import Tokenizer
from .request import Request

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RequestLog:
    tokenizer: Tokenizer
    with_text: bool
    model: str | None = None  # named only where there are several

    def __call__(self, request: Request) -> None:
        timings = request.timings()
        line = "prompt {prompt_n} tokens at {prompt_per_second:.1f} tok/s, {cache_n} cached"
        if "disk_n" in timings:
            line += ", {disk_n} of them from disk"
        line += "; reply {predicted_n} tokens at {predicted_per_second:.1f} tok/s"
        if timings["draft_n"]:
            line += ", {draft_n_accepted} of {draft_n} drafts accepted"
        line = f"{request.id}: {line.format_map(timings)}; finish {request.finish}"
        if self.model:
            line += f"; model {self.model}"
        if self.with_text:
            # The repr keeps a client's newlines and escape codes from forging lines.
            for scheduled in request.jobs:
                line += f"; {self._text(scheduled.job.prompt)!r} -> {self._text(scheduled.reply)!r}"
        log.info("%s", line)

    def _text(self, tokens: list[int]) -> str:
        return b"".join(map(self.tokenizer.token_bytes, tokens)).decode(errors="replace")
