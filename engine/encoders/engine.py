"""The engine of an encoder. A step takes as many whole inputs as fit, and nothing is kept after it."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...kernels.backend import GPU_KINDS, Backend, Plan
from ...kernels.devices import open_backend
from ...kernels.errors import SamebitError
from ...kernels.ops import regions_of
from ..files.model_file import ModelFile
from ..options import EngineOptions
from ..protocol import Cancel, Command, Demand, Job, Load, Output, Progress, Ready, Span, Step, Submit
from ..startup.loading import load_weights, log_memory_plan, runtime_bytes
from ..startup.opening import encoder_fingerprint, open_file
from ..startup.ready import plan_shape
from ..startup.sharing import AskForPool
from .bert import Bert
from .buffers import blocks_of
from .layout import EncoderLayout, refuse_too_large

log = logging.getLogger(__name__)


class EncoderEngine:
    """It takes the commands and gives the reports of core.py's engine, for jobs that pool."""

    def __init__(
        self, layout: EncoderLayout, backend: Backend, plans: Sequence[Plan], memory: dict[str, int]
    ) -> None:
        self.layout, self.backend, self._plans = layout, backend, plans
        self.direct = False  # launch kernel by kernel
        self._waiting: dict[int, Job] = {}
        self._outputs: list[Output] = []
        self._changed = False  # a command has left something to report
        sizes = [0, *(bucket.rows for bucket in layout.buckets)]
        self.ready = Ready(
            fingerprint=encoder_fingerprint(layout.model.file, backend),
            device=backend.kind,
            description=backend.description,
            context=layout.context,
            parallel=layout.parallel,
            pages=0,
            vocab_size=layout.model.vocabulary,
            draft="none",
            draft_max=0,
            memory=memory,
            plans=[
                plan_shape("step", (below + 1, rows), rows, 0, plan)
                for below, rows, plan in zip(sizes, sizes[1:], plans, strict=False)
            ],
        )

    @staticmethod
    def start(
        options: EngineOptions,
        backend: Backend | None = None,
        report: Callable[[Progress], None] = lambda _: None,
        ask: AskForPool | None = None,
        file: ModelFile | None = None,
    ) -> EncoderEngine:
        def entering(stage: str, on_device: bool = False) -> None:
            report(Progress(stage, 0, 0, on_device))

        entering("reading the model's header")
        model = Bert(file or open_file(options))
        _review(model, options)
        with ExitStack() as on_failure:
            backend = backend or open_backend(options.device, options.threads, options.graphs, entering)
            on_failure.callback(backend.close)
            entering("planning the memory")
            layout = EncoderLayout(model, options, backend.kind)
            memory = _claim_memory(layout, options, backend, ask)
            backend.allocate(regions_of(layout.programs[-1]))
            load_weights(layout.programs[-1], backend, report)
            report(Progress("compiling", 0, 1))
            engine = EncoderEngine(layout, backend, backend.compile(layout.programs), memory)
            report(Progress("compiling", 1, 1))
            entering("warming up", on_device=backend.kind != "cpu")
            engine._warm_up(options)
            on_failure.pop_all()
        return engine

    def flush(self, seconds: float) -> None:
        """There is no cache to save."""

    def close(self) -> None:
        self.backend.close()

    @property
    def busy(self) -> bool:
        return bool(self._waiting) or self._changed

    def handle(self, command: Command) -> None:
        self._changed = True
        match command:
            case Submit() if fault := self._fault(command.job):
                self._outputs.append(Output(command.id).fail(SamebitError(fault), "bad_job"))
            case Submit():
                self._waiting[command.id] = command.job
            case Cancel() if self._waiting.pop(command.id, None):
                self._outputs.append(Output(command.id, finish="cancelled"))

    def step(
        self, meanwhile: Callable[[], None] = lambda: None, undisturbed: Callable[[], bool] | None = None
    ) -> Step:
        """Calls `meanwhile` once, while a device that works by itself is busy. It never launches ahead."""
        if jobs := self._pack():
            self._outputs += self.run(jobs, meanwhile)
        else:
            meanwhile()
        outputs, self._outputs, self._changed = self._outputs, [], False
        return Step(outputs, Load(running=len(self._waiting)))

    def run(self, jobs: dict[int, Job], meanwhile: Callable[[], None] = lambda: None) -> list[Output]:
        """One step with these jobs, which must fit it."""
        rows, blocks = sum(len(job.prompt) for job in jobs.values()), sum(map(blocks_of, jobs.values()))
        at, plan = next(
            pair for pair in zip(self.layout.buckets, self._plans, strict=True) if pair[0].holds(rows, blocks)
        )
        for buffer, values in at.tables(list(jobs.values())).items():
            self.backend.write(buffer, values)
        plan.run_direct() if self.direct else plan.run()
        wanted = {job.classify: at.logits if job.classify else at.pooled for job in jobs.values()}
        fetches = {classify: self.backend.fetch(each.take(len(jobs))) for classify, each in wanted.items()}
        meanwhile()
        results, outputs = {classify: wait() for classify, wait in fetches.items()}, []
        for index, (job_id, job) in enumerate(jobs.items()):
            size = at.shape.labels if job.classify else at.shape.width
            outputs.append(_output(job_id, job, results[job.classify][index, :size]))
            if job.record:
                outputs[-1].spans = [Span(0, len(job.prompt), "prefill", rows, at.rows, plan.arithmetic)]
        return outputs

    def _pack(self) -> dict[int, Job]:
        """The most urgent first, and then in the order that they came."""
        packed: dict[int, Job] = {}
        rows = blocks = 0
        for job_id, job in sorted(self._waiting.items(), key=lambda entry: entry[1].priority):
            rows, blocks = rows + len(job.prompt), blocks + blocks_of(job)
            if packed and not (
                rows <= self.layout.step_tokens and self.layout.buckets[-1].holds(rows, blocks)
            ):
                break
            packed[job_id] = self._waiting.pop(job_id)
        return packed

    def _fault(self, job: Job) -> str:
        ready = self.ready
        if not job.pooling or job.max_tokens or job.images:
            return "an encoder only embeds or ranks text"
        if job.classify and not self.layout.model.shape.labels:
            return "this encoder has no classifier"
        if not 0 < len(job.prompt) <= ready.context:
            return f"an input must have 1 to {ready.context} tokens, and this has {len(job.prompt)}"
        if not 0 <= min(job.prompt) <= max(job.prompt) < ready.vocab_size:
            return f"token ids must be from 0 to {ready.vocab_size - 1}"
        return ""

    def _warm_up(self, options: EngineOptions) -> None:
        """On a GPU it runs its job again kernel by kernel, since some drivers replay wrongly."""
        jobs = {0: Job(prompt=[0, 1][: self.ready.context], max_tokens=0, pooling="mean")}
        replayed = self.run(jobs)
        if self.backend.kind in GPU_KINDS and options.graphs:
            self.direct = True
            self.direct = self.run(jobs) != replayed
            if self.direct:
                log.warning("graphs gave other results than direct launches on this driver, so they are off")


def _output(job_id: int, job: Job, values: NDArray[Any]) -> Output:
    output = Output(job_id, computed=len(job.prompt), cached=0, finish="length")
    if not np.isfinite(values).all():
        return output.fail(
            SamebitError("the model's result is not finite: is its file damaged?"), "not_finite"
        )
    output.pooled = values.tolist()
    return output


def _review(model: Bert, options: EngineOptions) -> None:
    if options.draft_model or (options.mmproj and options.mmproj_required):
        raise SamebitError(f"{model.file.path} is an encoder, which takes no drafter and no mmproj")
    if (options.context or 0) > model.longest:  # Lemonade asks every embedder for 8,192
        log.info("-c is %d, but this model reads at most %d tokens", options.context, model.longest)
    if model.lacks_pooler:
        log.warning(
            "%s lacks the pooler (cls.weight) that its classifier was trained behind, so its scores are not"
            " the model's own. llama.cpp's converter drops it: serve the safetensors instead",
            model.file.path,
        )


def _claim_memory(
    layout: EncoderLayout, options: EngineOptions, backend: Backend, ask: AskForPool | None
) -> dict[str, int]:
    memory, device, runtime = layout.memory(backend), backend.memory(), runtime_bytes(backend)
    if ask:
        ask(
            Demand(
                device=backend.kind,
                free=device.free + runtime,
                shared_with_host=device.shared_with_host,
                weights=memory["weights"],
                working=memory["activations"] + memory["scratch"],
                runtime=runtime,
                least=0,
                decent=0,
                ample=0,
            )
        )
    else:
        refuse_too_large(memory, options.device_memory or device.free)
    memory["runtime"] = runtime
    log_memory_plan(memory)
    return memory
