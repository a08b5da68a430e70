"""Every program that an engine replays."""

from __future__ import annotations

from ...kernels import ops
from ...kernels.backend import Program
from ..cache.pool import Pools
from ..drafters.choice import choose_drafter
from ..encoders.bert import Bert
from ..encoders.layout import EncoderLayout
from ..models.delta_net import DeltaNetSpec
from ..models.images import ImageSpec
from ..models.mamba import MambaSpec
from ..models.model import Model
from ..options import EngineOptions
from ..step.buffers import PlanKey, StepBuffers
from ..step.limits import Limits, buckets_to
from .limits import wanted_limits
from .opening import open_file, open_model
from .vision import open_vision


class Programs:
    def __init__(
        self,
        model: Model,
        options: EngineOptions,
        limits: Limits,
        pools: Pools,
        images: ImageSpec | None = None,
    ) -> None:
        self._model, self.limits = model, limits
        self.buffers = StepBuffers(model, options, limits, pools, images)
        self.drafter = choose_drafter(model, options)

    def plan_keys(self) -> list[PlanKey]:
        limits = self.limits
        steps = {
            self.buffers.step_key(rows, logit_rows)
            for rows in buckets_to(limits.step_rows)
            for logit_rows in (1, min(rows, limits.logit_rows))
        }
        samplers = map(PlanKey.for_sampling, buckets_to(limits.logit_rows))
        recurs = any(isinstance(spec.mixer, DeltaNetSpec | MambaSpec) for spec in self._model.config.specs)
        catch_up = [self.buffers.catch_up_key] if recurs and limits.long_draft_rows else []
        return [*sorted(steps), *self.drafter.plan_keys(limits), *samplers, *catch_up]

    def largest_keys(self) -> list[PlanKey]:
        """One for each role. Between them they use every weight and region."""
        return list({key.role: key for key in self.plan_keys()}.values())

    def program(self, key: PlanKey) -> Program:
        program, images = self._program(key), self.buffers.images
        return list(map(images.adapt, program)) if images else program

    def _program(self, key: PlanKey) -> Program:
        model, buffers = self._model, self.buffers
        if key.role == "draft":
            return self.drafter.program(key, buffers)
        run = buffers.pass_for(key)
        if key.role == "sample":
            return [buffers.sample(run.table)]
        if key.role == "catch-up":
            return [op for op in model.trunk(run, buffers.sampled) if isinstance(op, ops.Recurrence)]
        chosen = buffers.chosen.take(key.logit_rows)
        return [
            *model.trunk(run, buffers.sampled, self.drafter.read_residual, buffers.images),
            *self.drafter.follow(run, buffers),
            ops.Gather(run.table, model.hidden(run), chosen),
            *model.logits(run.table.live_logit_rows, chosen, buffers.logits.take(key.logit_rows)),
            buffers.sample(run.table),
        ]


def programs_for(options: EngineOptions, device_kind: str) -> list[Program]:
    """The programs that such a device would run, given ample memory. It needs no device or weights."""
    if (file := open_file(options, refuse_zeros=False)).is_encoder:
        return [*EncoderLayout(Bert(file), options, device_kind).programs]
    model = open_model(options, refuse_zeros=False, file=file)
    limits = wanted_limits(model, options, device_kind)
    vision = open_vision(options.mmproj, model, options) if options.mmproj else None
    limits = vision.within(limits) if vision else limits
    programs = Programs(model, options, limits, Pools.measuring(), vision.spec if vision else None)
    return [*map(programs.program, programs.plan_keys()), *(vision.tower.programs if vision else ())]
