"""What a listing says about a model, from its header alone."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from pathlib import Path

from ...engine.encoders import bert
from ...engine.files.importer.bert.config import is_encoder, read_bert_config
from ...engine.files.importer.cache import imported_copy
from ...engine.files.importer.config import has_tower
from ...engine.files.model_file import ModelFile
from ...engine.models.support import check_settings
from ...engine.text.vocabulary import Vocabulary
from ...engine.vision.projector import read_projector
from ...kernels.errors import SamebitError
from ..chat.formats.registry import FORMATS
from ..chat.pooling import POOLINGS, RANK_HEAD, RANK_TEMPLATE
from ..settings import Settings
from .catalogue import Offer


@dataclass(frozen=True, kw_only=True)
class Facts:
    """All are unknown for a model that has yet to be downloaded or imported."""

    capabilities: tuple[str, ...] = ()
    vocabulary: int | None = None
    trained_context: int | None = None
    width: int | None = None
    parameters: int | None = None
    fault: str | None = None  # why it will not load

    def seeing(self, sees: bool) -> Facts:
        others = tuple(name for name in self.capabilities if name != "vision")
        return replace(self, capabilities=others + ("vision",) * (sees and "chat" in others))


def facts_of(file: ModelFile, vocabulary: Vocabulary, settings: Settings) -> Facts:
    def setting(key: str) -> int | None:
        value = file.metadata.get(f"{file.architecture}.{key}")
        return value if isinstance(value, int) else None

    template = settings.chat_template or vocabulary.chat_template or ""
    ranks = f"{RANK_HEAD}.weight" in file.tensors and RANK_TEMPLATE in file.metadata
    ranks = bert.ranks(file) if file.is_encoder else ranks
    made_to_pool = ranks or setting("pooling_type") in POOLINGS
    fim, marks = vocabulary.fim, [each.think.start for each in FORMATS if each.think]
    # Where one mark ends every message, it says nothing about thinking.
    marks += [each.think.end for each in FORMATS if each.think and not each.pause]
    generating = {
        "completion": True,
        "chat": True,  # one with no template gets ChatML
        "tools": "tools" in template or "tool_calls" in template,
        "thinking": any(mark in template for mark in marks),
        "infill": None not in (fim.prefix, fim.suffix, fim.middle),
    }
    able = {} if made_to_pool or file.is_encoder else generating
    able |= {"embedding": bool(settings.pooling) or (made_to_pool and not ranks), "rerank": ranks}
    return Facts(
        capabilities=tuple(name for name, has in able.items() if has),
        vocabulary=vocabulary.vocab_size,
        trained_context=setting("context_length"),
        width=setting("embedding_length"),
        parameters=sum(math.prod(tensor.shape) for tensor in file.tensors.values()),
    )


def read_facts(offer: Offer) -> Facts:
    try:
        if (path := offer.path) is None:
            return Facts()
        imports_tower = offer.imports_tower and path.is_dir() and has_tower(path)
        if path.is_dir() and is_encoder(path) and not imported_copy(path):
            return Facts(capabilities=("rerank" if read_bert_config(path).classifies else "embedding",))
        if path.is_dir() and not (path := imported_copy(path)):
            return Facts(capabilities=("completion", "chat")).seeing(imports_tower)  # as any that is imported
        file = ModelFile(path, extra=offer.extra_shards)
        check_settings(file)
        facts = facts_of(file, Vocabulary(file), offer.settings)
        return facts.seeing(imports_tower or _suits(offer.mmproj, facts.width))
    except (SamebitError, OSError) as error:
        return Facts(fault=str(error))


def _suits(mmproj: Path | None, width: int | None) -> bool:
    try:
        return mmproj is not None and read_projector(ModelFile(mmproj)).width == width
    except SamebitError:
        return False
