"""All that belongs to one model."""

from __future__ import annotations

from functools import partial

from ..chat.encoder_pooling import EncoderPooler
from ..chat.model import ChatModel
from ..chat.pooling import Pooler
from .records.store import RecordStore
from .request_log import RequestLog
from .service import Service
from .supervisor import Supervisor


class ServedModel:
    """What a registry gives to a route. Raises SamebitError for a chat template that does not compile."""

    def __init__(self, service: Service, supervisor: Supervisor, records: RecordStore) -> None:
        settings = service.settings
        self.name = settings.alias
        self.service = service
        self.supervisor = supervisor
        self.model = ChatModel(service)
        self.pooler = (EncoderPooler if service.file.is_encoder else Pooler)(self.model)
        service.scheduler.on_close += [
            partial(records.keep, self.name),
            RequestLog(service.tokenizer, settings.log_prompts, self.name if settings.one_of_many else None),
        ]

    @property
    def summary(self) -> str:
        ready = self.service.ready
        manner = "an encoder" if self.service.file.is_encoder else f"drafts {ready.draft}"
        return f"{ready.description}: context {ready.context}, {ready.parallel} at once, {manner}"
