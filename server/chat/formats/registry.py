"""The known reply formats."""

from __future__ import annotations

from .base import ReplyFormat
from .generic import GenericFormat
from .llama3 import Llama3Format
from .qwen import QwenJsonFormat, QwenXmlFormat

# A template has the first that recognises it.
FORMATS: list[ReplyFormat] = [
    QwenXmlFormat(),
    QwenJsonFormat(),
    Llama3Format(),
    GenericFormat(),  # recognises any
]
