"""The known reply formats."""

from __future__ import annotations

from .base import ReplyFormat
from .gemma4 import Gemma4Format
from .generic import GenericFormat
from .glm import GlmFormat
from .harmony import HarmonyFormat
from .lfm import LfmFormat, UnwrittenLfmFormat
from .llama3 import Llama3Format
from .minicpm import MiniCpmFormat
from .minimax import MiniMaxFormat
from .mistral import MistralFormat
from .muse import MuseFormat
from .qwen import NemotronFormat, QwenJsonFormat, QwenXmlFormat

# A template has the first that recognises it.
FORMATS: list[ReplyFormat] = [
    QwenXmlFormat(),
    NemotronFormat(),
    QwenJsonFormat(),
    Llama3Format(),
    Gemma4Format(),
    HarmonyFormat(),
    MuseFormat(),
    GlmFormat(gap=""),
    GlmFormat(gap="\n"),
    MiniMaxFormat(),
    MiniCpmFormat(),
    MistralFormat(reasons=True),
    MistralFormat(),
    MistralFormat(shows_ids=True),
    LfmFormat(),
    UnwrittenLfmFormat(),
    GenericFormat(),  # recognises any
]
