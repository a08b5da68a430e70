"""The engine's loop body: pack a step, run it, commit."""

from __future__ import annotations

import logging
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ..kernels.backend import Backend, KernelCall
from ..kernels.devices import open_backend
from ..kernels.errors import SamebitError
from ..kernels.table import BUCKETS
from . import probes
from .batching.batcher import Batcher
from .batching.sequence import Piece, Sequence
from .commit import Results, pool, take_tokens
from .constraint import Constraints
from .options import EngineOptions
from .penalties import Penalties
from .protocol import Cancel, Command, DropCache, Job, Output, PlanShape, Progress, Ready, Span, Step, Submit
from .runner import Ran, Runner
from .setup import Loaded, fingerprint, load, open_model
from .speculation.drafter import Drafter

log = logging.getLogger(__name__)


class Engine:
    def __init__(self, options: EngineOptions, backend: Backend, loaded: Loaded, fingerprint: str) -> None:
        self.backend, self.loaded = backend, loaded
        self.runner = Runner(backend, loaded)
        self.batcher = Batcher(loaded.limits, self.runner, self._started)
        self.drafter = Drafter.for_options(options, loaded.limits)
        self.ready = _ready(backend, loaded, fingerprint)
        self._constraints = Constraints(loaded.model.file, loaded.model.config.vocabulary)
        self._sequences: dict[int, Sequence] = {}
        self._outputs: dict[int, Output] = {}
        self._changed = False  # a command has left something to report

    @staticmethod
    def start(
        options: EngineOptions,
        backend: Backend | None = None,
        report: Callable[[Progress], None] = lambda _: None,
    ) -> Engine:
        def entering(stage: str, on_device: bool = False) -> None:
            report(Progress(stage, 0, 0, on_device))

        entering("reading the model's header")
        model = open_model(options)
        with ExitStack() as on_failure, ThreadPoolExecutor(1) as background:
            backend = backend or open_backend(options.device, options.threads, options.graphs, entering)
            on_failure.callback(backend.close)
            entering("planning the memory")
            identified = background.submit(fingerprint, model, options, backend)
            engine = Engine(options, backend, load(model, options, backend, report), identified.result())
            entering("warming up", on_device=backend.kind != "cpu")
            engine._warm_up(options)
            on_failure.pop_all()
        return engine

    def close(self) -> None:
        self.backend.close()

    @property
    def busy(self) -> bool:
        return bool(self._sequences) or self._changed

    def handle(self, command: Command) -> None:
        self._changed = True
        match command:
            case Submit():
                try:
                    self._submit(command)
                except SamebitError as error:
                    self._outputs[command.id] = Output(command.id, finish="error", error=str(error))
            case Cancel() if command.id in self._sequences:
                self._output(self._sequences[command.id]).finish = "cancelled"
                self.batcher.remove(self._sequences.pop(command.id))
            case DropCache():
                self.batcher.cache.drop_idle()

    def step(self, meanwhile: Callable[[], None] = lambda: None) -> Step:
        """Calls `meanwhile` once, while a device that works by itself is busy."""
        began = time.perf_counter()
        if pieces := self.batcher.pack(self.drafter.propose):
            accepted = self._commit(pieces, self.runner.run(pieces, meanwhile))
            self.drafter.observe(pieces, accepted, time.perf_counter() - began)
        else:
            meanwhile()
        outputs, self._outputs, self._changed = list(self._outputs.values()), {}, False
        return Step(outputs, self.batcher.load)

    def logits(self, tokens: list[int]) -> NDArray[np.float32]:
        """Every position's logits. The engine must be idle."""
        return probes.all_logits(self, tokens)

    def profile(self, clients: int, context: int, tokens_each: int) -> list[tuple[KernelCall, float]]:
        """The seconds that each launch of such a step takes. The engine must be idle."""
        return probes.profile_step(self, clients, context, tokens_each)

    def _submit(self, command: Submit) -> None:
        job, vocabulary, context = command.job, self.ready.vocab_size, self.ready.context
        tokens = job.prompt + command.resumed
        if not job.prompt or len(tokens) > context:
            raise SamebitError(f"a prompt needs 1 to {context} tokens, and this has {len(tokens)}")
        ids = [min(tokens), max(tokens), *(token for token, _ in job.sampling.logit_bias)]
        if min(ids) < 0 or max(ids) >= vocabulary:
            raise SamebitError(f"token ids must be from 0 to {vocabulary - 1}")
        sequence = Sequence(command.id, job, tokens, min(len(job.prompt) + job.max_tokens, context))
        if command.resumed:
            sequence.scored = len(job.prompt)
        if Penalties.needed(job.sampling):
            sequence.penalties = Penalties(job.sampling, job.prompt, vocabulary)
        if job.constraint:
            sequence.constraint = self._constraints.start(job.constraint, job.stop_tokens)
            for token in command.resumed:
                sequence.constraint.accept(token)
        self._sequences[command.id] = sequence
        self.batcher.waiting.append(sequence)

    def _output(self, sequence: Sequence) -> Output:
        if sequence.id not in self._outputs:
            self._outputs[sequence.id] = Output(sequence.id)
        return self._outputs[sequence.id]

    def _started(self, sequence: Sequence) -> None:
        output, history = self._output(sequence), sequence.history
        if not sequence.started:
            sequence.started, output.cached = True, min(sequence.computed, len(sequence.job.prompt))
        if sequence.job.record and history:
            arithmetic = history[0].arithmetic
            output.spans.append(Span(0, sequence.computed, "cache", 0, 0, arithmetic, None, list(history)))

    def _commit(self, pieces: list[Piece], ran: Ran) -> list[int]:
        """Gives each piece's count of accepted drafts."""
        results, arithmetic = Results(ran.results), self.loaded.plans[ran.shape].arithmetic
        row, logit_row, accepted = 0, 0, []
        for piece in pieces:
            sequence, output = piece.sequence, self._output(piece.sequence)
            known = len(sequence.tokens)
            kind: Literal["prefill", "decode", "verify"] = "prefill"
            if sequence.decoding:
                kind = "verify" if piece.drafts else "decode"
            try:
                if sequence in ran.failures:
                    raise SamebitError(ran.failures[sequence])
                if ran.hidden is not None and sequence.job.pooling:
                    pool(piece, ran.hidden[row : row + piece.end - piece.start], output)
                tokens = results.tokens(logit_row, piece.logit_rows, sequence.job.top_logprobs)
                rescore = partial(self.runner.rescore, sequence, logit_row)
                take_tokens(piece, tokens, output, self._constraints, rescore)
            except SamebitError as error:
                output.finish, output.error = "error", str(error)
            row, logit_row = row + piece.rows, logit_row + piece.logit_rows

            output.drafted, output.accepted = len(piece.drafts), max(0, len(sequence.tokens) - known - 1)
            output.computed = max(0, min(piece.end, len(sequence.job.prompt)) - piece.start)
            accepted.append(output.accepted)
            end = piece.end + output.accepted
            span = Span(piece.start, end, kind, ran.rows, ran.shape.rows, arithmetic, piece.drafts or None)
            sequence.history.append(span)
            if sequence.job.record:
                output.spans.append(span)
            if not output.error:  # what a failed step computed stays out of the cache
                self.batcher.advance(piece, end - piece.start)
            if len(sequence.tokens) >= sequence.limit and (output.tokens or not sequence.gap):
                output.finish = output.finish or "length"
            if output.finish:
                self.batcher.remove(self._sequences.pop(sequence.id), failed=bool(output.error))
        return accepted

    def _warm_up(self, options: EngineOptions) -> None:
        """Runs a short job. On a GPU it runs it again kernel by kernel, since some drivers replay wrongly."""
        on_gpu = self.backend.kind in ("rocm", "cuda")
        job = Job(prompt=[0, 1][: self.ready.context], max_tokens=3 if on_gpu else 1, use_cache=False)
        replayed = probes.complete(self, [job])[0]
        if on_gpu and options.graphs:
            self.runner.direct = True
            self.runner.direct = probes.complete(self, [job])[0].tokens != replayed.tokens
            if self.runner.direct:
                log.warning("graphs gave other results than direct launches on this driver, so they are off")
        self.batcher.cache.drop_idle()
        # First steps are slow, and would mislead it.
        self.drafter = Drafter.for_options(options, self.loaded.limits)


def _ready(backend: Backend, loaded: Loaded, fingerprint: str) -> Ready:
    limits, shapes = loaded.limits, []
    for shape, plan in loaded.plans.items():
        bucket = shape.logit_rows if shape.role == "sample" else shape.rows
        least = max((smaller for smaller in BUCKETS if smaller < bucket), default=0) + 1
        launches = Counter((call.kernel, call.shape) for call in plan.calls)
        kernels: list[dict[str, str | int]] = [
            {"kernel": kernel, "shape": text, "launches": count} for (kernel, text), count in launches.items()
        ]
        tokens = least, min(bucket, limits.batch_tokens)
        shapes.append(PlanShape(shape.role, tokens, bucket, shape.logit_rows, plan.arithmetic, kernels))
    return Ready(
        fingerprint=fingerprint,
        device=backend.kind,
        description=backend.description,
        context=limits.context,
        parallel=limits.parallel,
        pages=limits.pages,
        vocab_size=loaded.model.config.vocabulary,
        draft=limits.draft,
        draft_max=limits.draft_max,
        memory=loaded.memory,
        plans=shapes,
    )
