"""The engine: it takes commands, and each step packs, drafts, runs and commits."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache, partial

from msgspec.structs import replace

from ..kernels.backend import Backend
from ..kernels.devices import open_backend
from ..kernels.errors import SamebitError
from .cache.disk.folder import DiskFolder, folder_path
from .cache.disk.tier import DiskTier
from .drafters.policy import DraftPolicy
from .files.identity import identity_of
from .files.model_file import ModelFile
from .options import EngineOptions
from .protocol import Cancel, Command, DropCache, Job, Output, Progress, Span, Step, Submit, Token
from .sampling.compiling import GrammarQueue
from .sampling.constraint import CompiledGrammar, Constraints
from .startup.loading import Loaded, load
from .startup.opening import fingerprint, open_model
from .startup.ready import describe
from .startup.sharing import AskForPool
from .step.admission import Admission
from .step.audit import Audits
from .step.batcher import Batcher
from .step.catch_up import catch_up
from .step.commit import Commit
from .step.launcher import Launcher
from .step.runner import Runner
from .step.sequence import Sequence

IDLE_PATIENCE = 0.005  # seconds that an idle step waits for a grammar, before it looks for commands again

log = logging.getLogger(__name__)


class Engine:
    def __init__(self, options: EngineOptions, backend: Backend, loaded: Loaded, fingerprint: str) -> None:
        self.backend, self.loaded, self.cache = backend, loaded, loaded.cache
        self.disk, self.images = None, loaded.images
        if options.cache_disk:
            folder = DiskFolder(folder_path(), options.cache_disk)
            # A separate drafter's keys share the pages, and are no use to another one.
            drafter = identity_of(loaded.model.draft_file) if loaded.model.draft_file else ""
            self.disk = DiskTier(folder, loaded.cache, backend, fingerprint + drafter)
        self.admission = Admission(loaded.limits, loaded.cache, self._started, self.disk)
        self.batcher = Batcher(loaded.limits, loaded.cache)
        self.drafting = DraftPolicy.for_options(loaded.programs.drafter, options, loaded.limits)
        self.launcher = Launcher(backend, loaded.programs.buffers, loaded.plans)
        self.runner = Runner(self.launcher)
        self.ready = describe(backend, loaded, fingerprint)
        self._constraints = Constraints(loaded.model.file, loaded.model.config.vocabulary)
        self._compiling = GrammarQueue(self._constraints)
        self._audits = Audits(self.runner, self._constraints, loaded.limits.adjustments)
        self._sequences: dict[int, Sequence] = {}
        self._outputs: dict[int, Output] = {}
        self._step_seconds = 0.0  # of the last step, or 0 if it had no pieces
        self._changed = False  # a command has left something to report

    @staticmethod
    def start(
        options: EngineOptions,
        backend: Backend | None = None,
        report: Callable[[Progress], None] = lambda _: None,
        ask: AskForPool | None = None,
        file: ModelFile | None = None,
    ) -> Engine:
        def entering(stage: str, on_device: bool = False) -> None:
            report(Progress(stage, 0, 0, on_device))

        entering("reading the model's header")
        model = open_model(options, file=file)
        with ExitStack() as on_failure, ThreadPoolExecutor(1) as background:
            backend = backend or open_backend(options.device, options.threads, options.graphs, entering)
            on_failure.callback(backend.close)
            entering("planning the memory")
            identified = background.submit(fingerprint, model, options, backend)
            engine = Engine(options, backend, load(model, options, backend, report, ask), identified.result())
            entering("warming up", on_device=backend.kind != "cpu")
            engine._warm_up(options)
            on_failure.pop_all()
        return engine

    def flush(self, seconds: float) -> None:
        """Between steps: ends every job without a word, and saves what the disk lacks, for up to so long."""
        if self.disk:
            until = time.monotonic() + seconds
            while self._sequences:
                self.admission.remove(self._sequences.popitem()[1])
            while self.disk.saving and time.monotonic() < until:
                self.disk.save_while_idle()

    def close(self) -> None:
        if self.disk:
            self.disk.close()
        self._compiling.close()
        self.backend.close()

    @property
    def busy(self) -> bool:
        return (
            bool(self._sequences or self._compiling) or self._changed or bool(self.disk and self.disk.saving)
        )

    def handle(self, command: Command) -> None:
        self._changed = True
        match command:
            case Submit() if command.job.constraint:
                self._compiling.add(command)
            case Submit():
                self._submit(command)
            case Cancel() if self._compiling.cancel(command.id):
                self._outputs[command.id] = Output(command.id, finish="cancelled")
            case Cancel() if command.id in self._sequences:
                self._output(self._sequences[command.id]).finish = "cancelled"
                self.admission.remove(self._sequences.pop(command.id))
            case DropCache():
                self.cache.drop_idle()
                if self.images:
                    self.images.forget()
                if self.disk:
                    self.disk.erase()

    def step(self, meanwhile: Callable[[], None] = lambda: None) -> Step:
        """Calls `meanwhile` once, while a device that works by itself is busy."""
        if self._compiling:
            for command, grammar in self._compiling.take_ready(0 if self._sequences else IDLE_PATIENCE):
                self._submit(command, grammar)
        running = self.admission.settle()
        if self.images:
            meanwhile = cache(meanwhile)  # which makes it run once
            direct = self.launcher.direct
            if failed := self.images.work(running, self._step_seconds, meanwhile, self._output, direct):
                running = [sequence for sequence in running if sequence is not failed]
                self.admission.remove(self._sequences.pop(failed.id))
        began, self._step_seconds = time.perf_counter(), 0.0
        if pieces := self.batcher.pack(running, self.drafting.propose, bool(self.admission.waiting)):
            self.drafting.launch(pieces, self.launcher)
            result = self.runner.run(pieces, partial(self._beside_step, meanwhile))
            commit = Commit(result, self.runner, self._constraints)
            outputs = [commit.take(piece, self._output(piece.sequence)) for piece in pieces]
            accepted = [output.accepted for output in outputs]
            catch_up(pieces, accepted, self.loaded.limits, self.launcher)
            self._audits.follow(pieces, outputs, result)
            for piece, output in zip(pieces, outputs, strict=True):
                if not output.error:  # what a failed step computed stays out of the cache
                    self.admission.advance(piece, piece.end + output.accepted - piece.start)
                if output.finish:
                    self.admission.remove(self._sequences.pop(output.id), failed=bool(output.error))
            seconds = self._step_seconds = time.perf_counter() - began
            self.drafting.observe(pieces, accepted, seconds)
            if self.disk:
                self.disk.stepped(seconds, sum(output.computed for output in outputs))
        else:
            meanwhile()
            if self.disk:
                self.disk.save_while_idle()
        outputs, self._outputs, self._changed = list(self._outputs.values()), {}, False
        return Step(outputs, self.admission.load, self.disk.traffic() if self.disk else None)

    def _beside_step(self, meanwhile: Callable[[], None]) -> None:
        meanwhile()
        if self.disk:
            self.disk.save_beside_step()

    def _submit(self, command: Submit, grammar: Future[CompiledGrammar] | None = None) -> None:
        try:
            if command.job.images and not self.images:
                raise SamebitError("this engine has no vision tower, so it takes no images")
            images = self.images.images_of(command.job) if self.images and command.job.images else None
            sequence = Sequence.submitted(
                command,
                self.ready.context,
                self.ready.vocab_size,
                grammar.result() if grammar else None,
                images,
            )
            if command.job.claimed:
                sequence = self._audits.reader_for(sequence, self.ready.context, self.ready.vocab_size)
        except SamebitError as error:
            self._outputs[command.id] = Output(command.id).fail(error, "bad_job")
        else:
            self._sequences[command.id] = sequence
            self.admission.add(sequence)

    def _output(self, sequence: Sequence) -> Output:
        if sequence.id not in self._outputs:
            self._outputs[sequence.id] = Output(sequence.id)
        return self._outputs[sequence.id]

    def _started(self, sequence: Sequence) -> None:
        output, history = self._output(sequence), sequence.history
        if not sequence.started:
            sequence.started, output.cached = True, min(sequence.computed, len(sequence.job.prompt))
            output.from_disk = max(0, output.cached - (sequence.computed - sequence.from_disk))
        if sequence.job.record and history:
            span = Span(0, sequence.computed, "cache", 0, 0, history[0].arithmetic, None, list(history))
            output.spans.append(replace(span, from_disk=sequence.from_disk))

    def _warm_up(self, options: EngineOptions) -> None:
        """Runs a short job. On a GPU it runs it again kernel by kernel, since some drivers replay wrongly."""
        on_gpu = self.backend.kind in ("rocm", "cuda")
        job = Job(prompt=[0, 1][: self.ready.context], max_tokens=3 if on_gpu else 1, use_cache=False)

        def reply() -> list[Token]:
            self.handle(Submit(0, job))
            tokens: list[Token] = []
            while self.busy:
                tokens += (token for output in self.step().outputs for token in output.tokens)
            return tokens

        replayed = reply()
        if on_gpu and options.graphs:
            self.launcher.direct = True
            self.launcher.direct = reply() != replayed
            if self.launcher.direct:
                log.warning("graphs gave other results than direct launches on this driver, so they are off")
        self.cache.drop_idle()
        # First steps are slow, and would mislead it.
        self.drafting = DraftPolicy.for_options(self.loaded.programs.drafter, options, self.loaded.limits)
