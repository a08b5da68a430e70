"""Opens an mmproj file, and works out what its images ask of the text model's steps."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ...kernels.errors import SamebitError, Unsupported
from ..files.model_file import ModelFile
from ..models.attention import AttentionSpec
from ..models.images import Ahead, ImageSpec, read_sections
from ..models.model import Model
from ..models.streams import StreamEnds
from ..options import EngineOptions
from ..step.limits import Limits
from ..vision.projector import GEMMA_BUDGETS, QWEN_MOST_TOKENS, Projector, read_projector
from ..vision.tower import Tower

CAUSAL_GEMMA_WIDTHS = 1536, 2560  # E2B and E4B. No key says how a Gemma 4 masks its images


@dataclass(frozen=True)
class Vision:
    file: ModelFile
    tower: Tower
    spec: ImageSpec

    def within(self, limits: Limits) -> Limits:
        return replace(limits, image_tokens=self.tower.max_tokens, whole_images=self.spec.ahead != "nowhere")


def open_vision(path: str, model: Model, options: EngineOptions) -> Vision:
    """It needs no device."""
    file = ModelFile(path, refuse_zeros=True)
    projector = read_projector(file)
    spec = _image_spec(file, projector, model)
    most = QWEN_MOST_TOKENS if projector.kind == "qwen3vl_merger" else GEMMA_BUDGETS[-1]
    wanted = options.image_tokens or projector.usual_tokens
    tokens = min(wanted, most, options.context or model.config.trained_context)
    return Vision(file, Tower(file, tokens), spec)


def _image_spec(file: ModelFile, projector: Projector, model: Model) -> ImageSpec:
    config, sections = model.config, read_sections(model.source)

    def foreign(reason: str) -> SamebitError:
        return SamebitError(f"{file.path} is not an mmproj for {model.file.path.name}: {reason}")

    if projector.width != config.width:
        raise foreign(f"its vectors have {projector.width} values, and the model's {config.width}")
    if projector.kind == "qwen3vl_merger" and not sections:
        raise foreign("it is Qwen's, and the model has no rope.dimension_sections")
    if projector.deepstack_levels > config.layers:
        raise foreign(f"it feeds {projector.deepstack_levels} layers, and the model has {config.layers}")
    if projector.deepstack_levels and isinstance(config.ends, StreamEnds):
        raise Unsupported(f"{file.path} has v.deepstack layers, which cannot feed several residual streams")
    ropes = {spec.mixer.rope.frequencies for spec in config.specs if isinstance(spec.mixer, AttentionSpec)}
    return ImageSpec(config.width, projector.deepstack_levels, sections, ropes, _ahead(projector))


def _ahead(projector: Projector) -> Ahead:
    if projector.kind in ("gemma4v", "gemma4uv") and projector.width not in CAUSAL_GEMMA_WIDTHS:
        return "sliding"
    return "everywhere" if projector.kind == "gemma3" else "nowhere"
