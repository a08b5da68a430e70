"""The drafter that `--draft` names."""

from __future__ import annotations

from ..models.model import Model
from ..options import EngineOptions
from ..protocol import DrafterName
from .drafter import Drafter
from .mtp import MtpDrafter
from .ngram import NgramDrafter


def choose_drafter(model: Model, options: EngineOptions) -> tuple[DrafterName, Drafter]:
    if options.draft == "mtp" and not model.mtp_head:
        raise model.source.fault("has no MTP head: name one with --model-draft, or use --draft auto")
    if options.draft == "none" or options.draft_max == 0:
        return "none", Drafter()
    if options.draft != "ngram" and model.mtp_head:
        return "mtp", MtpDrafter(model.mtp_head)
    # Matches of one token seldom pay, so they are tried only when drafts were asked for by name.
    return "ngram", NgramDrafter(shortest_match=2 if options.draft == "auto" else 1)
