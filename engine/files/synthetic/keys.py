"""The keys that every generated model has: its sizes and its vocabulary."""

from __future__ import annotations

import gguf
from gguf import LlamaFileType as FileType

CHAT_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def new_header(
    architecture: str, blocks: int, context: int, hidden: int, kind: FileType = FileType.MOSTLY_Q4_K_M
) -> gguf.GGUFWriter:
    header = gguf.GGUFWriter(None, architecture)
    header.add_file_type(kind)
    header.add_quantization_version(gguf.GGML_QUANT_VERSION)
    header.add_block_count(blocks)
    header.add_context_length(context)
    header.add_embedding_length(hidden)
    return header


def add_tokenizer(header: gguf.GGUFWriter, vocab: int, sees: bool = False) -> None:
    """Byte-level BPE: id N < 256 is byte N, one merge, then fillers that print as ' w<id>'."""
    hidden = [b for b in range(256) if not (33 <= b <= 126 or 161 <= b <= 255) or b == 173]
    tokens = [chr(256 + hidden.index(b) if b in hidden else b) for b in range(256)] + ["ĠĠ"]
    tokens += [f"Ġw{i}" for i in range(len(tokens), vocab)]
    kinds = [gguf.TokenType.NORMAL] * vocab
    first = vocab - 276  # the real vocabulary's special tokens start here
    special = {0: "<|endoftext|>", 1: "<|im_start|>", 2: "<|im_end|>", 14: "<tool_call>"}
    special |= {15: "</tool_call>", 24: "<think>", 25: "</think>"}
    if sees:  # Qwen's and Gemma 4's
        special |= {9: "<|vision_start|>", 10: "<|vision_end|>", 12: "<|image_pad|>"}
        special |= {5: "<|image>", 6: "<|image|>", 7: "<image|>"}
    for offset, text in special.items():
        kind = gguf.TokenType.CONTROL if "|" in text else gguf.TokenType.USER_DEFINED
        tokens[first + offset], kinds[first + offset] = text, kind
    header.add_tokenizer_model("gpt2")
    header.add_tokenizer_pre("qwen35")
    header.add_token_list(tokens)
    header.add_token_types(kinds)
    header.add_token_merges(["Ġ Ġ"])
    header.add_bos_token_id(first)
    header.add_pad_token_id(first)
    header.add_eos_token_id(first + 2)
    header.add_add_bos_token(False)
    header.add_chat_template(CHAT_TEMPLATE)
