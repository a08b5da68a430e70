"""Errors in the shape of each route's dialect."""

from __future__ import annotations

from typing import Literal

import msgspec
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from msgspec import UNSET, Struct, UnsetType
from starlette.exceptions import HTTPException

from ..chat.errors import PromptTooLong, RequestError

ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}
TOO_LONG = "exceed_context_size_error"  # llama-server's type, which its clients look for
LLAMA_PATHS = ("/completion", "/completions", "/infill", "/embedding", "/embeddings")


class ErrorDetail(Struct):
    message: str
    type: str
    param: str | None
    code: str | None
    n_prompt_tokens: int | UnsetType = UNSET
    n_ctx: int | UnsetType = UNSET


class LlamaErrorDetail(ErrorDetail):
    code: int  # type: ignore[assignment]  # the status


class LlamaError(Struct):
    error: LlamaErrorDetail


class OpenAIError(Struct):
    error: ErrorDetail


class AnthropicError(Struct):
    type: Literal["error"]
    error: ErrorDetail


def error_shape(path: str) -> type:
    if path.startswith("/v1/messages"):
        return AnthropicError
    return LlamaError if path in LLAMA_PATHS else OpenAIError


def openai_error(error: RequestError) -> OpenAIError:
    kind = "server_error" if error.status >= 500 else ERROR_TYPES.get(error.status, "invalid_request_error")
    detail = ErrorDetail(_text(error), kind, error.param, error.code)
    if isinstance(error, PromptTooLong):
        detail.n_prompt_tokens, detail.n_ctx = error.tokens, error.context
    return OpenAIError(detail)


def llama_error(error: RequestError) -> LlamaError:
    detail = LlamaErrorDetail(*msgspec.structs.astuple(openai_error(error).error))
    detail.code = error.status
    if error.code == "context_length_exceeded":
        detail.type = TOO_LONG
    elif error.code == "unsupported_model":
        detail.type, detail.code = "not_supported_error", 501
    elif error.status == 503:
        detail.type = "unavailable_error"
    return LlamaError(detail)


def anthropic_error(error: RequestError) -> AnthropicError:
    detail = openai_error(error).error
    if error.status >= 500:
        detail.type = "overloaded_error" if error.status == 503 else "api_error"
    return AnthropicError("error", detail)


def _text(error: RequestError) -> str:
    return str(error).encode(errors="replace").decode()


def _response(path: str, error: RequestError, llama_mode: bool = False) -> Response:
    shape = error_shape(path)
    if shape is LlamaError:
        native = llama_error(error)
        return Response(msgspec.json.encode(native), native.error.code, media_type="application/json")
    body = anthropic_error(error) if shape is AnthropicError else openai_error(error)
    if llama_mode and shape is OpenAIError and error.code == "context_length_exceeded":
        body.error.type = TOO_LONG
    return Response(msgspec.json.encode(body), error.status, media_type="application/json")


def error_response(path: str, status: int, message: str, code: str | None = None) -> Response:
    return _response(path, RequestError(message, code=code, status=status))


def handle_errors(app: FastAPI, llama_mode: bool) -> None:
    @app.exception_handler(RequestError)
    async def refuse(request: Request, error: RequestError) -> Response:
        return _response(request.scope["path"], error, llama_mode)

    @app.exception_handler(RequestValidationError)
    async def refuse_parameter(request: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        return _response(request.scope["path"], RequestError(first["msg"], str(first["loc"][-1])))

    @app.exception_handler(HTTPException)
    async def refuse_route(request: Request, error: HTTPException) -> Response:
        path = request.scope["path"]
        response = error_response(path, error.status_code, f"{request.method} {path[:200]}: {error.detail}")
        response.headers.update(error.headers or {})
        return response

    @app.exception_handler(Exception)
    async def fail(request: Request, error: Exception) -> Response:
        return error_response(request.scope["path"], 500, "the server failed; its log has the cause")
