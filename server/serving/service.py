"""One model's settings, file, tokenizer and scheduler: what prompts and replies are made with."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ...engine.files.model_file import ModelFile
    from ...engine.protocol import Ready
    from ...engine.text.tokenizer import Tokenizer
    from ...engine.vision.projector import Projector
    from ..settings import Settings
    from .scheduler import Scheduler


@dataclass(frozen=True)
class Service:
    settings: Settings
    file: ModelFile
    tokenizer: Tokenizer
    scheduler: Scheduler
    projector: Projector | None = None  # of the mmproj file that the engine was given

    @property
    def sees(self) -> bool:
        """An engine may have done without its tower. Raises NotReady, as does `ready`."""
        return self.projector is not None and self.ready.sight is not None

    @property
    def ready(self) -> Ready:
        """What the engine reported when it started. Raises NotReady until it first has."""
        return self.scheduler.ready
