"""The registry of a server with no `-m`: each model loads when a request names it."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from ...engine.protocol import Progress
from ...kernels.errors import SAMEBIT, SamebitError
from ..chat.errors import RequestError
from ..settings import Settings
from .abilities import Facts, facts_of, read_facts
from .arbiter import Arbiter
from .call_scope import on_wait
from .catalogue import Offer, Scan, find_name
from .errors import NotReady, QueueFull
from .managed_model import ManagedModel
from .registry import ListedModel, Registry
from .scheduler import SHUTTING_DOWN
from .served_model import ServedModel
from .supervisor import Status

log = logging.getLogger(__name__)

LONGEST_NAME = 200  # characters of a client's that an error repeats


class ManyModelsRegistry(Registry):
    def __init__(self, settings: Settings, scan: Scan, offers: list[Offer]) -> None:
        super().__init__(settings.limits.record_bytes)
        self.models: dict[str, ManagedModel] = {}
        self.settings = settings
        self._scan = scan
        self._scanning = asyncio.Lock()
        self._reading = asyncio.Lock()
        self._scans = 0
        self._draining = False
        self._facts: dict[str, tuple[object, Facts]] = {}
        self._arbiter = Arbiter(settings.models_max, settings.models_memory, self._sizes_but)
        self._take(offers)

    async def acquire(self, name: str | None) -> ServedModel:
        model = await self._find(name)
        if self._draining:
            raise NotReady(SHUTTING_DOWN)
        if not self.settings.autoload and model.phase == "unloaded":
            raise not_loaded(model.name)
        if model.waiting > self.settings.limits.queue:
            raise QueueFull(f"The queue is full: {model.waiting} requests wait for this model to load.")
        return await model.acquire(on_wait.get())

    def release(self, served: ServedModel) -> None:
        self.models[served.name].release()

    async def load(self, name: str | None) -> None:
        """Begins to."""
        model = await self._find(name)
        if self._draining:
            raise NotReady(SHUTTING_DOWN)
        if model.phase in ("loading", "loaded") and not model.unload_when_idle:
            raise RequestError(f"{model.name!r} is already running", "model", code="model_already_running")
        model.load()

    async def unload(self, name: str | None) -> None:
        """Returns when the memory is free or, if the model has open requests, at once."""
        model = await self._find(name)
        if model.phase == "unloaded":
            raise RequestError(f"{model.name!r} is not running", "model", code="model_not_running")
        was_loaded = model.phase != "loading"
        model.unload()
        self._arbiter.settle()
        if was_loaded and model.leaving and model.life:
            await asyncio.wait([model.life])

    async def peek(self, name: str | None) -> ServedModel | None:
        model = await self._find(name)
        return model.served if model.served and model.served.supervisor.has_served else None

    def loaded(self) -> Sequence[ServedModel]:
        return [model.served for model in self.models.values() if model.served]

    async def listing(self) -> list[ListedModel]:
        await self._rescan()
        return [await self._listed(model) for model in list(self.models.values())]

    async def listed(self, name: str) -> ListedModel:
        return await self._listed(await self._find(name))

    def health(self) -> tuple[Status, Progress | None]:
        """The server's own. One model's trouble must not get the others' requests cut off."""
        return "draining" if self._draining else "ok", None

    async def run(self, address: str) -> None:
        names = ", ".join(self.models) or f"none yet; `{SAMEBIT} pull` downloads one"
        log.info("serving models on demand at %s: %s", address, names)
        for model in self.models.values():
            if model.offer.load_on_startup:
                model.load()
        try:
            await asyncio.Event().wait()
        finally:
            self.drain()
            lives = [model.life for model in self.models.values() if model.life]
            for life in lives:
                life.cancel()
            await asyncio.gather(*lives, return_exceptions=True)

    def drain(self) -> None:
        self._draining = True
        super().drain()
        for model in self.models.values():
            model.refuse_waiters(lambda: NotReady(SHUTTING_DOWN))
            if model.phase == "loading":
                model.stop("asked")

    async def _find(self, name: str | None) -> ManagedModel:
        if found := self._known(name):
            return found
        await self._rescan()  # it may have been downloaded since
        if found := self._known(name):
            return found
        known = f"the models here are: {', '.join(self.models)}" if self.models else "this server has none"
        if not name and self.models:
            raise RequestError(f"name a model; {known}", "model", code="model_required")
        reason = f"there is no model {(name or '')[:LONGEST_NAME]!r}; {known}"
        raise RequestError(reason, "model", code="model_not_found", status=404)

    def _known(self, name: str | None) -> ManagedModel | None:
        if not name:
            return next(iter(self.models.values())) if len(self.models) == 1 else None
        if name not in self.models and len(name) <= 4096:
            name = find_name(name, (model.offer for model in self.models.values())) or name
        return self.models.get(name)

    async def _rescan(self) -> None:
        """Those who ask while a scan runs share the next."""
        needed = self._scans + 1 + self._scanning.locked()
        async with self._scanning:
            if self._scans < needed:
                try:
                    self._take(await asyncio.to_thread(self._scan))
                except SamebitError as error:
                    log.warning("keeping the list of models as it was: %s", error)
                self._scans += 1

    def _take(self, offers: list[Offer]) -> None:
        """A model whose file has gone stays for as long as it runs."""
        models = {name: each for name, each in self.models.items() if each.life or each.holds}
        for offer in offers:
            model = self.models.get(offer.name) or ManagedModel(offer, self._arbiter, self.records)
            model.offer, models[offer.name] = offer, model
        self.models = dict(sorted(models.items(), key=lambda entry: entry[0].casefold()))
        self._facts = {name: facts for name, facts in self._facts.items() if name in models}

    def _sizes_but(self, name: str) -> Iterator[int]:
        return (model.offer.size for model in self.models.values() if model.name != name)

    async def _listed(self, model: ManagedModel) -> ListedModel:
        facts = await self._facts_of(model)
        started = model.served and model.served.supervisor.has_served
        stopping = "loaded" if started else "loading"  # until its memory is free
        return ListedModel(
            name=model.name,
            aliases=model.offer.aliases,
            state=stopping if model.phase == "stopping" else model.phase,  # type: ignore[arg-type]
            facts=facts.seeing(model.served.service.sees) if model.served and started else facts,
            size=model.offer.size,
            ready=model.served.service.ready if model.served and started else None,
            progress=model.progress,
            error=(model.failure or facts.fault) if model.phase == "unloaded" else None,
            unloading=model.unload_when_idle or model.leaving,
        )

    async def _facts_of(self, model: ManagedModel) -> Facts:
        """A large vocabulary takes a good part of a second to read, so each file is read once."""
        async with self._reading:
            offer, service = model.offer, model.served.service if model.served else None
            stamp, known = (_stamp(offer.path), _stamp(offer.mmproj)), self._facts.get(model.name)
            if known and known[0] == stamp and (known[1].vocabulary or not service):
                return known[1]
            if known and known[0] != stamp:
                model.failure = None  # it was another file's
            if service:
                facts = facts_of(service.file, service.tokenizer, service.settings)
                facts = facts.seeing(service.projector is not None)
            else:
                facts = await asyncio.to_thread(read_facts, offer)
            self._facts[model.name] = stamp, facts
            return facts


def not_loaded(name: str) -> RequestError:
    return RequestError(
        f"{name!r} is not loaded; POST /models/load loads it", "model", code="model_not_loaded"
    )


def _stamp(path: Path | None) -> object:
    with suppress(OSError):
        if path:
            status = path.stat()
            return path, status.st_ino, status.st_size, status.st_mtime_ns
    return None
