"""The models that a server offers, before any is loaded, and the names that find them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from ...engine.files.model_file import ModelFile
    from ...engine.options import EngineOptions
    from ...engine.vision.projector import Projector
    from ..settings import Settings


@dataclass(frozen=True, kw_only=True)
class Offer:
    name: str
    aliases: tuple[str, ...]
    path: Path | None  # its first GGUF file or its safetensors' folder; None until it has been downloaded
    size: int  # of its files
    settings: Settings  # all but the sampling
    load_on_startup: bool
    # Downloads or imports it if need be, and reads its header. Slow; raises SamebitError.
    open: Callable[[], tuple[Settings, EngineOptions, ModelFile, Projector | None]]
    extra_shards: tuple[Path, ...] = ()
    mmproj: Path | None = None
    imports_tower: bool = False  # if its safetensors have one


Scan = Callable[[], list[Offer]]  # looks at the disk afresh


class Named(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def aliases(self) -> tuple[str, ...]: ...


def find_name(name: str, offers: Iterable[Named]) -> str | None:
    """Names come before aliases, and exact spellings before loose ones. An ambiguous one finds nothing."""
    offers = list(offers)
    for spelled in (str, _loosely):
        wanted = spelled(name)
        by_name = [offer.name for offer in offers if spelled(offer.name) == wanted]
        if found := by_name or [offer.name for offer in offers if wanted in map(spelled, offer.aliases)]:
            return found[0] if len(found) == 1 else None
    return None


def _loosely(name: str) -> str:
    return name.strip().casefold().removesuffix(".gguf")
