"""The trained drafter that `--draft` names. Copies need no weights, and go beside any of them."""

from __future__ import annotations

from ..models.model import Model
from ..options import EngineOptions
from .assistant import AssistantDrafter
from .dflash import DFlashDrafter
from .drafter import Drafter
from .mtp import MtpDrafter


def choose_drafter(model: Model, options: EngineOptions) -> Drafter:
    if options.draft == "mtp" and not model.has_mtp:
        raise model.source.fault("has no MTP head: name one with --model-draft, or use --draft auto")
    if options.draft == "dflash" and not model.dflash:
        raise model.source.fault("has no DFlash drafter: name one with --model-draft, or use --draft auto")
    if model.dflash and options.draft in ("auto", "dflash") and options.draft_max != 0:
        return DFlashDrafter(model.dflash)
    if model.mtp_head and options.draft in ("auto", "mtp") and options.draft_max != 0:
        return MtpDrafter(model.mtp_head)
    if model.assistant and options.draft in ("auto", "mtp") and options.draft_max != 0:
        return AssistantDrafter(model.assistant)
    return Drafter()
