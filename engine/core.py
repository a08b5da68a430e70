"""The engine: it takes commands, and each step packs, drafts, runs and commits."""

from __future__ import annotations

import logging
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache

from msgspec.structs import replace

from ..kernels.backend import GPU_KINDS, Backend
from ..kernels.devices import open_backend
from ..kernels.errors import SamebitError
from .cache.disk.folder import DiskFolder, folder_path
from .cache.disk.tier import DiskTier
from .drafters.policy import DraftPolicy
from .files.identity import identity_of
from .files.model_file import ModelFile
from .lookahead import Lookahead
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
from .step.commit import Commit, note_span
from .step.launcher import Launcher
from .step.runner import Runner, RunningStep, StepResult
from .step.sequence import Piece, Sequence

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
        self._audits = Audits(self.runner, self._constraints, loaded.limits.adjustments)
        self._sequences: dict[int, Sequence] = {}
        self._compiling = GrammarQueue(self._constraints, self._sequences)
        self._outputs: dict[int, Output] = {}
        self._lookahead = Lookahead(self.admission, self.batcher, self.launcher, self.runner)
        self._under_way: RunningStep | None = None  # launched before the last step was committed
        self._put_off: deque[Command] = deque()  # until that one is committed too
        self._began = 0.0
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
            if self._under_way:  # it is changing states that are about to be saved
                self.step()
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
        has_work = self._sequences or self._under_way or self._compiling or self._changed
        return bool(has_work or (self.disk and self.disk.saving))

    def handle(self, command: Command) -> None:
        if self._under_way:
            self._put_off.append(command)
            return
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

    def step(
        self, meanwhile: Callable[[], None] = lambda: None, undisturbed: Callable[[], bool] | None = None
    ) -> Step:
        """Calls `meanwhile` once, while a device that works by itself is busy.

        If `undisturbed` says that no command is waiting, the next step may be under way when this returns.
        """
        if self.images:
            meanwhile = cache(meanwhile)  # which makes it run once
        if step := self._under_way or self._start_step(meanwhile):
            self.runner.sample(step)
            meanwhile()
            self._finish_step(step, None if self._put_off or self._compiling else undisturbed)
        else:
            meanwhile()
            if self.disk:
                self.disk.save_while_idle()
        while self._put_off:
            self.handle(self._put_off.popleft())
        outputs, self._outputs, self._changed = list(self._outputs.values()), {}, False
        return Step(outputs, self.admission.load, self.disk.traffic() if self.disk else None)

    def _start_step(self, meanwhile: Callable[[], None]) -> RunningStep | None:
        if self._compiling:
            for command, grammar in self._compiling.take_ready(0 if self._sequences else IDLE_PATIENCE):
                self._submit(command, grammar)
        running = self.admission.settle()
        if self.images:
            direct = self.launcher.direct
            if failed := self.images.work(running, self._step_seconds, meanwhile, self._output, direct):
                running = [sequence for sequence in running if sequence is not failed]
                self.admission.remove(self._sequences.pop(failed.id))
        self._began, self._step_seconds = time.perf_counter(), 0.0
        if not (pieces := self.batcher.pack(running, self.drafting.propose, bool(self.admission.waiting))):
            return None
        self.drafting.launch(pieces, self.launcher)
        step = self.runner.prepare(pieces)
        self.runner.start(step)
        return step

    def _finish_step(self, step: RunningStep, undisturbed: Callable[[], bool] | None) -> None:
        """All that can do without the results comes before the wait, and the commit after the next launch."""
        if self.disk:
            self.disk.save_beside_step()
        # A grammar can fail in a commit, when its sequence is in the next step already.
        alive = [piece for piece in step.pieces if piece.sequence.id in self._sequences]
        awaited = [piece for piece in alive if piece.needs_result]
        for piece in alive:
            if not piece.needs_result:
                note_span(piece, step.plan, self._output(piece.sequence))
                self.admission.advance(piece, piece.rows)
        following, self._under_way = None, None
        if undisturbed and len(alive) == len(step.pieces):
            following = self._lookahead.prepare(awaited, self.drafting)
        result = self.runner.wait(step)
        ended = time.perf_counter()
        if following and undisturbed and undisturbed():
            self._under_way = self._lookahead.launch(following, result)
        if following and not self._under_way:
            self._lookahead.abandon(following)
        outputs = self._commit(step.pieces, set(awaited), result)
        self._step_seconds = (ended if self._under_way else time.perf_counter()) - self._began
        self._began = ended
        self.drafting.observe(step.pieces, [output.accepted for output in outputs], self._step_seconds)
        if self.disk:
            self.disk.stepped(self._step_seconds, sum(output.computed for output in outputs))

    def _commit(self, pieces: list[Piece], awaited: set[Piece], result: StepResult) -> list[Output]:
        commit, outputs = Commit(result, self.runner, self._constraints), []
        for piece in pieces:
            if piece in awaited:
                outputs.append(commit.take(piece, self._output(piece.sequence)))
            else:
                commit.skip(piece)
                outputs.append(self._outputs.get(piece.sequence.id) or Output(piece.sequence.id))
        catch_up(pieces, [output.accepted for output in outputs], self.loaded.limits, self.launcher)
        self._audits.follow(pieces, outputs, result)
        for piece, output in zip(pieces, outputs, strict=True):
            if piece in awaited and not output.error:  # what a failed step computed stays out of the cache
                self.admission.advance(piece, piece.end + output.accepted - piece.start)
            if output.error_kind == "grammar":  # its lexer may be broken for good
                self._compiling.forget(output.id)
            if output.finish:
                self.admission.remove(self._sequences.pop(output.id), failed=bool(output.error))
        return outputs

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
        on_gpu = self.backend.kind in GPU_KINDS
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
