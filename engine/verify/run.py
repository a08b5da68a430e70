"""Runs the chosen parts of verify, likeliest failures first, holding one copy of the model at a time."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, cast

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from ...kernels.backend import Backend
from ...kernels.checks.check import Check
from ...kernels.devices import open_backend
from ...kernels.errors import DeviceUnavailable
from ...kernels.gpu.backend import GpuBackend
from ...kernels.gpu.compiler.rtc import compiler_version
from ...kernels.gpu.libraries import driver_identity
from ...kernels.ops import Attend
from ..core import Engine
from ..encoders.engine import EncoderEngine
from ..models.model import Model
from ..options import EngineOptions
from ..startup.opening import open_file, open_model
from ..startup.programs import programs_for
from ..text.tokenizer import Tokenizer
from . import encoder, hardware
from .ahead import BuildsAhead, programs_of, tensor_types
from .equality import decoded_against_scored, small_against_large_steps
from .finding import Finding
from .kernels import check_kernels, every_check, quick_checks
from .probes import all_logits
from .promise import check_promise, measure_speeds

# On a GPU, past the 4,096 tokens at which long-context bugs tend to start. A CPU would take too long.
LONGEST_PROMPT, LONGEST_PROMPT_ON_CPU = 4200, 600
SCORED_PROMPT, SCORED_REPLY = 101, 48
AGAINST_THE_CPU = "layers and whole model against the CPU"

log = logging.getLogger(__name__)


def _open_device(options: EngineOptions) -> Backend:
    return open_backend(options.device, options.threads, options.graphs)


@dataclass
class Verification:
    options: EngineOptions
    parts: Collection[str]
    prompt_tokens: int | None = None
    judge_divergence: bool = True
    with_speeds: bool = False
    full: bool = True  # or else only the kernels that bear on the model, and one layer of each kind
    open_device: Callable[[EngineOptions], Backend] = _open_device
    facts: dict[str, Any] = field(default_factory=dict)  # about the device and model, filled while running
    seconds: dict[str, float] = field(default_factory=dict)  # of each stage that has begun

    def findings(self) -> Iterator[Finding]:
        with ExitStack() as held:
            with self._stage("opening the device"):
                # While one backend stays open, a GPU's runtime does not start afresh for each check.
                first = held.enter_context(closing(self.open_device(self.options)))
                self.facts |= {"device": first.description, "build": first.identity}
            options, on_cpu = replace(self.options, device=first.kind), first.kind == "cpu"
            device, ahead = partial(self.open_device, options), held.enter_context(closing(BuildsAhead()))
            with self._stage("planning the checks"):
                checks = self._plan(first, ahead)
            if open_file(options).is_encoder:
                yield from self._check_encoder(options, checks, ahead)
                return
            with self._stage("loading the model"):
                engine = Engine.start(options, device())
            with closing(engine):
                model = engine.loaded.model
                self.facts |= {"fingerprint": engine.ready.fingerprint, "memory": engine.ready.memory}
                self.facts |= {"architecture": model.file.architecture}
                if "bits" in self.parts:
                    with self._stage("checking the bits"):
                        yield from self._check_bits(engine)
                with self._stage("compiling the checks"):
                    ahead.wait()
                if self.with_speeds:
                    with self._stage("measuring speeds"):
                        self.facts["speeds"] = measure_speeds(engine)
                if "model" in self.parts and not on_cpu:
                    with self._stage("reading the passage"):
                        tokens = Tokenizer(model.file).encode(hardware.PASSAGE, special=False)
                        tokens = tokens[: min(hardware.PASSAGE_TOKENS, engine.ready.context - 1)]
                        logits = all_logits(engine, tokens)
            if checks:
                with self._stage("checking the kernels"):
                    yield from check_kernels(checks, device)
            if "model" in self.parts and on_cpu:
                yield Finding(AGAINST_THE_CPU, "skipped", "the device is the CPU")
            elif "model" in self.parts:
                yield from self._check_model(model, device, tokens, logits)

    @contextmanager
    def _stage(self, name: str) -> Iterator[None]:
        log.info("%s", name)
        began = time.perf_counter()
        try:
            yield
        finally:
            self.seconds[name] = round(time.perf_counter() - began, 1)

    def _plan(self, backend: Backend, ahead: BuildsAhead) -> list[Check]:
        """Chooses the kernel checks, and starts to build what they and the CPU's model will need."""
        # Few buckets are enough to name every weight.
        programs = programs_for(replace(self.options, batch_tokens=1, mmproj=None), backend.kind)
        types = tensor_types(programs)
        head_dims = {op.cache.head_dim for program in programs for op in program if isinstance(op, Attend)}
        checks = []
        if "kernels" in self.parts:
            checks = every_check() if self.full else quick_checks(types, self.options, head_dims)
        if backend.kind == "cpu":
            ahead.for_cpu(tensor_types(programs_of(checks)) - types, core=False)
            return checks
        gpu = cast(GpuBackend, backend).device.gpu
        self.facts |= {"driver": driver_identity(), "compiler": compiler_version(gpu.vendor)}
        layers = []
        if "model" in self.parts:
            if not open_file(self.options).is_encoder:
                layers = hardware.layer_programs(open_model(self.options), self.options)
            ahead.for_cpu(types, core=True)
        ahead.for_gpu(gpu, checks, layers)
        return checks

    def _check_encoder(
        self, options: EngineOptions, checks: list[Check], ahead: BuildsAhead
    ) -> Iterator[Finding]:
        device = partial(self.open_device, options)
        with self._stage("loading the model"):
            engine = EncoderEngine.start(options, device())
        with closing(engine):
            self.facts |= {"fingerprint": engine.ready.fingerprint, "memory": engine.ready.memory}
            self.facts |= {"architecture": engine.layout.model.file.architecture}
            if "bits" in self.parts:
                with self._stage("checking the bits"):
                    yield encoder.alone_against_packed(engine, self.prompt_tokens or LONGEST_PROMPT_ON_CPU)
            with self._stage("compiling the checks"):
                ahead.wait()
            if "model" in self.parts:
                with self._stage("running the model on the CPU"):
                    yield encoder.against_the_cpu(engine, options, self.judge_divergence)
        with self._stage("checking the kernels"):
            yield from check_kernels(checks, device)

    def _check_bits(self, engine: Engine) -> Iterator[Finding]:
        usual = LONGEST_PROMPT_ON_CPU if engine.ready.device == "cpu" else LONGEST_PROMPT
        longest = self.prompt_tokens or max(usual, engine.loaded.limits.batch_tokens)
        yield decoded_against_scored(engine, min(SCORED_PROMPT, longest), SCORED_REPLY)
        yield small_against_large_steps(engine, longest)
        yield from check_promise(engine, longest)

    def _check_model(
        self, model: Model, device: Callable[[], Backend], tokens: list[int], logits: NDArray[np.float32]
    ) -> Iterator[Finding]:
        options, cpu = self.options, partial(open_backend, "cpu", self.options.threads)
        try:
            cpu().close()
        except DeviceUnavailable as reason:
            yield Finding(AGAINST_THE_CPU, "skipped", str(reason))
            return
        with self._stage("checking the layers"):
            yield hardware.check_layers(model, options, device, cpu, every=self.full)
        with self._stage("running the model on the CPU"):
            small = EngineOptions(model=options.model, draft="none", context=len(tokens) + 1, parallel=1)
            small = replace(small, checkpoints=0, key_type=options.key_type, value_type=options.value_type)
            with closing(Engine.start(small, cpu())) as engine:
                yield hardware.check_divergence(logits, all_logits(engine, tokens), self.judge_divergence)
