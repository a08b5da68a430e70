"""/props."""

from __future__ import annotations

from typing import Any, Literal

import msgspec
from fastapi import Response
from msgspec import Struct

from .... import __version__
from ....engine.protocol import SelfCheck
from ...serving.many_models import ManyModelsRegistry, not_loaded
from ...serving.served_model import ServedModel
from ..fields import first_given
from ..router import Router
from ..wire import json_response


class GenerationSettings(Struct):
    params: dict[str, Any]
    n_ctx: int


class Properties(Struct, kw_only=True):
    default_generation_settings: GenerationSettings
    total_slots: int
    model_alias: str
    model_path: str
    modalities: dict[str, bool]
    chat_template: str
    chat_template_caps: dict[str, bool]
    tool_call_form: str
    bos_token: str
    eos_token: str
    build_info: str
    system_fingerprint: str
    self_check: SelfCheck
    is_sleeping: bool = False


class RouterProperties(Struct):
    """What a server with many models says when none is named."""

    role: Literal["router"]
    max_instances: int
    models_autoload: bool
    build_info: str


def _properties(served: ServedModel) -> Properties:
    model = served.model
    settings, ready, traits = model.service.settings, model.service.ready, model.renderer.traits
    max_tokens = first_given(settings.max_tokens, -1)
    params = msgspec.structs.asdict(settings.sampling)
    params |= {"seed": first_given(settings.seed, -1), "max_tokens": max_tokens, "n_predict": max_tokens}
    return Properties(
        default_generation_settings=GenerationSettings(params, ready.context),
        total_slots=ready.parallel,
        model_alias=settings.alias,
        model_path=str(model.service.file.path),
        modalities={"vision": model.service.sees, "video": False, "audio": False},
        chat_template=model.renderer.template.source,
        chat_template_caps={
            "supports_system_role": True,
            "supports_tools": True,
            "supports_tool_calls": True,
            "supports_parallel_tool_calls": traits.reply_format.parallel,
        },
        tool_call_form=traits.reply_format.name,
        bos_token=model.variables["bos_token"],
        eos_token=model.variables["eos_token"],
        build_info=f"samebit {__version__}",
        system_fingerprint=ready.fingerprint,
        self_check=ready.self_check,
        is_sleeping=served.supervisor.status == "sleeping",
    )


def add_routes(router: Router) -> None:
    @router.route("GET", "/props", Properties)
    async def properties(model: str | None = None, autoload: bool = True) -> Response:
        """The model, its template, and the defaults for requests. It wakes no sleeping model."""
        registry = router.registry
        if not model and isinstance(registry, ManyModelsRegistry) and len(registry.models) != 1:
            most, loads = registry.settings.models_max or 0, registry.settings.autoload
            return json_response(RouterProperties("router", most, loads, f"samebit {__version__}"))
        if not autoload and not await registry.peek(model):
            raise not_loaded(model or "the model")
        return json_response(_properties(await registry.consult(model)))
