"""/props."""

from __future__ import annotations

from typing import Any

import msgspec
from fastapi import Response
from msgspec import Struct

from .... import __version__
from ....engine.protocol import SelfCheck
from ...chat.model import ChatModel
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


def _properties(model: ChatModel) -> Properties:
    settings, ready, traits = model.service.settings, model.service.ready, model.renderer.traits
    max_tokens = first_given(settings.max_tokens, -1)
    params = msgspec.structs.asdict(settings.sampling)
    params |= {"seed": first_given(settings.seed, -1), "max_tokens": max_tokens, "n_predict": max_tokens}
    return Properties(
        default_generation_settings=GenerationSettings(params, ready.context),
        total_slots=ready.parallel,
        model_alias=settings.alias,
        model_path=str(model.service.file.path),
        modalities={"vision": False, "video": False, "audio": False},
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
    )


def add_routes(router: Router) -> None:
    @router.route("GET", "/props", Properties)
    async def properties(model: str | None = None) -> Response:
        """The model, its template, and the defaults for requests."""
        served = await router.registry.hold(model)
        return json_response(_properties(served.model))
