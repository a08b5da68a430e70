"""One model's settings, file, tokenizer and scheduler: what prompts and replies are made with."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ...engine.files.model_file import ModelFile
    from ...engine.protocol import Ready
    from ...engine.text.tokenizer import Tokenizer
    from ..settings import Settings
    from .scheduler import Scheduler


@dataclass(frozen=True)
class Service:
    settings: Settings
    file: ModelFile
    tokenizer: Tokenizer
    scheduler: Scheduler

    @property
    def ready(self) -> Ready:
        """What the engine reported when it started. Raises NotReady until it first has."""
        return self.scheduler.ready
