"""For servers that choose drafters on their users' behalf, and do without one that cannot be had."""

from __future__ import annotations

import logging
from argparse import Namespace
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ...kernels.errors import SamebitError

if TYPE_CHECKING:
    from ...engine.options import EngineOptions

log = logging.getLogger(__name__)


def possible_drafts(options: EngineOptions) -> EngineOptions:
    """Drafts change no reply, so a kind that cannot be had is not worth a failed start."""
    from ...engine.startup.opening import open_file, open_model

    if (options.draft_model or options.draft in ("mtp", "dflash")) and open_file(options).is_encoder:
        return replace(options, draft="auto", draft_model=None)
    if options.draft_model:
        try:
            open_model(options)
        except SamebitError as reason:
            log.warning("ignoring --model-draft: %s", reason)
            options = replace(options, draft_model=None)
    if options.draft == "mtp" and not open_model(options).has_mtp:
        log.warning("the model has no MTP head; using --draft auto")
        options = replace(options, draft="auto")
    if options.draft == "dflash" and not open_model(options).dflash:
        log.warning("there is no DFlash drafter; using --draft auto")
        options = replace(options, draft="auto")
    return options


def drop_missing_drafter(args: Namespace) -> None:
    from ...engine.files.locate import locate_model

    try:
        args.model_draft = str(locate_model(args.model_draft, head=True))
    except SamebitError as reason:
        log.warning("ignoring --model-draft: %s", reason)
        args.model_draft = None
