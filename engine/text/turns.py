"""The marks that frame a chat's turns, which files often mistype, and those of them that end a reply."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass


@dataclass(frozen=True)
class TurnMarks:
    """All are control tokens, whatever type a file gives them: a template must make them, a message not."""

    ends: tuple[str, ...]  # files name one end token, but models end their turns with any of these
    others: tuple[str, ...] = ()
    pauses: tuple[str, ...] = ()  # end one message of a turn and never the reply, whatever the file says


COMMON = TurnMarks(
    ends=(
        *("<|im_end|>", "<|endoftext|>", "<|eot_id|>", "<|eom_id|>", "<|end_of_text|>"),
        *("<|end|>", "<end_of_turn>", "<｜end▁of▁sentence｜>", "<EOT>", "▁<EOT>"),
    ),
    others=(
        *("<|im_start|>", "<|begin_of_text|>", "<|start_header_id|>", "<|end_header_id|>", "<start_of_turn>"),
        *("<|system|>", "<|user|>", "<|assistant|>", "<｜User｜>", "<｜Assistant｜>"),
    ),
)
# A spelling may mean something else in another vocabulary, so each set holds only beside its key.
BY_SIGN = {
    "<turn|>": TurnMarks(  # Gemma 4
        ends=("<turn|>", "<eos>", "<|tool_response>"),
        others=(
            *("<bos>", "<|turn>", "<|think|>", "<|channel>", "<channel|>", '<|"|>', "<|tool>", "<tool|>"),
            *("<|tool_call>", "<tool_call|>", "<tool_response|>", "<|image>", "<|image|>", "<image|>"),
        ),
    ),
    "<start_of_turn>": TurnMarks(  # Gemma 3
        ends=("<eos>",), others=("<bos>", "<start_of_image>", "<image_soft_token>", "<end_of_image>")
    ),
    "<|return|>": TurnMarks(  # gpt-oss
        ends=("<|return|>", "<|call|>"),
        others=("<|startoftext|>", "<|start|>", "<|channel|>", "<|constrain|>", "<|message|>"),
        pauses=("<|end|>",),
    ),
    "<|eom|>": TurnMarks(ends=("<|eot|>",), others=("<|start|>", "<|message|>"), pauses=("<|eom|>",)),  # Muse
    "<|observation|>": TurnMarks(ends=("<|user|>", "<|observation|>"), others=("[gMASK]", "<sop>")),  # GLM
    "[e~[": TurnMarks(ends=("[e~[",), others=("]~!b[", "]~b]")),  # MiniMax
    "<|tool_call_start|>": TurnMarks(  # LFM
        ends=(),
        others=(
            "<|startoftext|>",
            *(
                f"<|tool_{part}_{edge}|>"
                for part in ("list", "call", "response")
                for edge in ("start", "end")
            ),
        ),
    ),
    "[TOOL_CALLS]": TurnMarks(  # Mistral
        ends=("</s>",),
        others=(
            *("<s>", "[TOOL_CALLS]", "[CALL_ID]", "[ARGS]", "[TOOL_CONTENT]"),
            *(
                f"[{slash}{name}]"
                for name in ("INST", "SYSTEM_PROMPT", "AVAILABLE_TOOLS", "TOOL_RESULTS", "THINK")
                for slash in ("", "/")
            ),
        ),
    ),
}


def turn_marks(tokens: Collection[str]) -> TurnMarks:
    """Those that apply to a vocabulary."""
    signs = BY_SIGN.keys() & tokens
    found = [COMMON, *(marks for sign, marks in BY_SIGN.items() if sign in signs)]
    return TurnMarks(
        ends=tuple(text for marks in found for text in marks.ends),
        others=tuple(text for marks in found for text in marks.others),
        pauses=tuple(text for marks in found for text in marks.pauses),
    )
