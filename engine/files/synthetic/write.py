"""A generated model's metadata and vocabulary, and the file that holds them."""

from __future__ import annotations

from functools import partial
from pathlib import Path

import gguf

from ....kernels.storage import replacing
from ..writer import PendingTensor, write_gguf, write_header, write_tensor
from . import dense, gemma3, gemma4, glm, gpt_oss, lfm2, nemotron, qwen_next
from .shapes import (
    CONV_KERNEL,
    GDN_DIM,
    HEAD_DIM,
    ROPE_DIM,
    SHAPES,
    DenseShape,
    FlashNextShape,
    Gemma3Shape,
    Gemma4Shape,
    GlmShape,
    GptOssShape,
    Lfm2Shape,
    ModelShape,
    NemotronShape,
    Qwen3NextShape,
)
from .weights import qwen_recipes, tensor_chunks

CHAT_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def write_model(
    shape: str, path: str | Path, seed: int = 0, draftable: bool = False, sees: bool = False
) -> None:
    """With `sees`, its vocabulary has the tokens that go around an image."""
    with replacing(Path(path)) as unfinished:
        write_gguf(unfinished, *_contents(shape, seed, draftable, sees))


def write_header_only(shape: str, path: str | Path) -> None:
    """A sparse file whose weights are all zero: enough to compile kernels and to plan memory."""
    header, tensors = _contents(shape, seed=0, draftable=False)
    with replacing(Path(path)) as unfinished:
        for tensor, offset in zip(tensors, write_header(unfinished, header, tensors), strict=True):
            if tensor.name == "rope_freqs.weight":  # kernels are compiled for its values
                write_tensor(unfinished, tensor, offset)


def _contents(
    name: str, seed: int, draftable: bool, sees: bool = False
) -> tuple[gguf.GGUFWriter, list[PendingTensor]]:
    """Only a model with an MTP head can be made draftable."""
    title = f"synthetic-{name}"
    match shape := SHAPES[name]:
        case Gemma3Shape():
            header, recipes = gemma3.header(shape), gemma3.recipes(shape)
            header.add_name(title)
        case Gemma4Shape():
            header, recipes = gemma4.header(shape), gemma4.recipes(shape)
            header.add_name(title)
        case GptOssShape():
            header, recipes = gpt_oss.header(shape), gpt_oss.recipes(shape)
            header.add_name(title)
        case GlmShape():
            header, recipes = glm.header(shape), glm.recipes(shape, draftable)
            header.add_name(title)
        case DenseShape():
            header, recipes = dense.header(shape), dense.recipes(shape)
            header.add_name(title)
        case Lfm2Shape():
            header, recipes = lfm2.header(shape), lfm2.recipes(shape)
            header.add_name(title)
        case NemotronShape():
            header, recipes = nemotron.header(shape), nemotron.recipes(shape, draftable)
            header.add_name(title)
        case Qwen3NextShape():
            header = _qwen_header("qwen3next", title, shape)
            recipes = qwen_next.next_recipes(shape, draftable)
        case FlashNextShape():
            header = _qwen_header("qwen4exp", title, shape)
            recipes = qwen_next.flash_recipes(shape, draftable)
            qwen_next.add_flash_keys(header, shape)
        case ModelShape():
            header = _qwen_header("qwen35moe" if shape.experts else "qwen35", title, shape)
            recipes = qwen_recipes(shape, draftable)
    add_tokenizer(header, shape.vocab, sees)
    return header, [
        PendingTensor(recipe.name, recipe.quant, recipe.dims, partial(tensor_chunks, recipe, seed))
        for recipe in recipes
    ]


def _qwen_header(architecture: str, title: str, shape: ModelShape) -> gguf.GGUFWriter:
    header = gguf.GGUFWriter(None, architecture)
    header.add_name(title)
    add_hyperparameters(header, shape)
    return header


def add_hyperparameters(header: gguf.GGUFWriter, shape: ModelShape) -> None:
    header.add_file_type(gguf.LlamaFileType.MOSTLY_Q4_K_M)
    header.add_quantization_version(gguf.GGML_QUANT_VERSION)
    header.add_block_count(shape.layers + 1)
    header.add_nextn_predict_layers(1)
    header.add_context_length(262_144)
    header.add_embedding_length(shape.hidden)
    header.add_head_count(shape.heads)
    header.add_head_count_kv(shape.kv_heads)
    header.add_key_length(HEAD_DIM)
    header.add_value_length(HEAD_DIM)
    header.add_layer_norm_rms_eps(1e-6)
    header.add_rope_freq_base(1e7)
    header.add_rope_dimension_count(ROPE_DIM)
    if not isinstance(shape, Qwen3NextShape):
        header.add_rope_dimension_sections([11, 11, 10, 0])
    header.add_full_attention_interval(shape.interval)
    header.add_ssm_conv_kernel(CONV_KERNEL)
    header.add_ssm_state_size(GDN_DIM)
    header.add_ssm_group_count(shape.gdn_k_heads)
    header.add_ssm_time_step_rank(shape.gdn_v_heads)
    header.add_ssm_inner_size(shape.gdn_v_heads * GDN_DIM)
    if shape.experts:
        header.add_expert_count(shape.experts)
        header.add_expert_used_count(shape.experts_used)
        header.add_expert_feed_forward_length(shape.ffn)
        header.add_expert_shared_feed_forward_length(shape.ffn)
    else:
        header.add_feed_forward_length(shape.ffn)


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
