"""The known reply formats."""

from __future__ import annotations

from .base import ReplyFormat
from .gemma4 import FirstGemma4Format, Gemma4Format
from .generic import GenericFormat
from .glm import GlmFormat
from .harmony import HarmonyFormat
from .lfm import LfmFormat, UnwrittenLfmFormat
from .llama3 import Llama3Format
from .minicpm import MiniCpmFormat
from .minimax import MiniMaxFormat
from .mistral import MistralFormat, ReasoningMistralFormat, SwitchedMistralFormat
from .muse import MuseFormat
from .nemotron import NemotronFormat
from .qwen import QwenJsonFormat, QwenXmlFormat

# A template has the first that recognises it.
FORMATS: list[ReplyFormat] = [
    NemotronFormat(),
    QwenXmlFormat(),
    QwenJsonFormat(),
    Llama3Format(),
    FirstGemma4Format(),
    Gemma4Format(),
    HarmonyFormat(),
    MuseFormat(),
    GlmFormat(gap=""),
    GlmFormat(gap="\n"),
    MiniMaxFormat(),
    MiniCpmFormat(),
    SwitchedMistralFormat(),
    ReasoningMistralFormat(),
    MistralFormat(),
    MistralFormat(shows_ids=True),
    LfmFormat(),
    UnwrittenLfmFormat(),
    GenericFormat(),  # recognises any
]
