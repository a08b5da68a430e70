"""Measures a large body's lists while they are still text.

Built, a token id or an empty list takes ten to thirty times its bytes, and the parser holds the
interpreter, and so every stream, until it has built them all.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Any, get_args

import msgspec
import numpy as np
from msgspec import Raw
from msgspec.structs import astuple

from ..chat import limits
from ..chat.errors import RequestError
from ..chat.pooling import Pooler
from .prompts import Pieces, Prompts
from .wire import decode_object, encode

_PLAIN = bytes(set(range(256)) - set(b'"[]{},'))


@dataclass
class Survey:
    body: bytes  # without the fields that the route does not read
    model: str | None
    longest_prompt: int = 0  # of those that are given as token ids
    prompt_field: str = ""
    truncates: bool = False

    def check_length(self, pooler: Pooler) -> None:
        """The pooler knows the longest prompt of any kind of model."""
        if self.longest_prompt > (limits.TEXT_LENGTH if self.truncates else pooler.longest):
            raise pooler.too_long(self.longest_prompt, self.prompt_field)


def survey(body: bytes, kind: Any) -> Survey:
    """Refuses what is too much for any model. A field is known to hold token ids by its type."""
    outline = decode_object(body, _outline_type(kind))
    found, values = Survey(encode(outline), _model_in(outline)), 0
    found.truncates = bytes(getattr(outline, "truncate_prompt_tokens", b"")) not in (b"", b"null")
    for field in msgspec.structs.fields(kind):
        param, forms = field.encode_name, get_args(field.type)
        marks = _marks(bytes(getattr(outline, field.name)))
        is_prompt = all(form in forms for form in get_args(Prompts))
        takes_ids = is_prompt or Pieces in forms or list[int] in forms
        if is_prompt and marks.count(b"],[") >= limits.SEQUENCES:
            raise RequestError(f"there may be at most {limits.SEQUENCES} in a request", param)
        values += marks.count(b"[") + marks.count(b"{") + marks.count(b'"' if takes_ids else b",")
        if values > limits.JSON_VALUES:
            raise RequestError(f"a request may hold at most {limits.JSON_VALUES} JSON values", param)
        if is_prompt and (ids := _most_ids(marks)) > found.longest_prompt:
            found.longest_prompt, found.prompt_field = ids, param
        elif takes_ids and not is_prompt and marks.count(b",") >= limits.TEXT_LENGTH:
            raise RequestError(f"there may be at most {limits.TEXT_LENGTH} token ids", param)
    return found


def longest_list(body: bytes, kind: Any) -> tuple[int, str | None]:
    """The most numbers in any one list, with the model that the body names."""
    outline = decode_object(body, _outline_type(kind))
    return max(_most_ids(_marks(bytes(value))) for value in astuple(outline)), _model_in(outline)


def _model_in(outline: Any) -> str | None:
    return msgspec.json.decode(outline.model, type=str) if bytes(outline.model)[:1] == b'"' else None


@cache
def _outline_type(kind: Any) -> type[Any]:
    """The same fields, each left as text. Any body may name a model."""
    names = {"model": "model"} | {field.name: field.encode_name for field in msgspec.structs.fields(kind)}
    absent = Raw()
    fields = [(name, Raw, absent) for name in names]
    return msgspec.defstruct("Outline", fields, rename=names, omit_defaults=True)


def _marks(value: bytes) -> bytes:
    """A value's brackets and commas, with one quote for each string."""
    if not value.startswith((b"[", b"{")):
        return b""
    # With the escaped backslashes and quotes gone, every quote that is left opens or closes a string.
    marks = value.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _PLAIN)
    if b'"' not in marks:
        return marks
    codes = np.frombuffer(marks, np.uint8)
    return codes[~np.logical_xor.accumulate(codes == ord('"'))].tobytes()


def _most_ids(marks: bytes) -> int:
    """The most numbers in one list, or 0 where no list has three."""
    numbers = np.frombuffer(marks.replace(b'",', b"").replace(b',"]', b"]"), np.uint8)
    commas = int(np.diff(np.flatnonzero(numbers != ord(","))).max(initial=1)) - 1
    return commas + 1 if commas > 1 else 0
