"""llama-server's flags: their spellings, their variables, and how a command line falls into them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

FLAG = re.compile(r"--?[A-Za-z][\w-]*(=.*)?", re.DOTALL)
VARIABLE_PREFIX = "LLAMA_ARG_"


class Names(NamedTuple):
    spellings: str = ""  # the others, with spaces between
    variable: str = ""  # after the prefix


# Every short spelling is here, or argparse would read -tb as `-t b`.
UNDERSTOOD = {
    "--help": Names("-h --usage"),
    "--model": Names("-m", "MODEL"),
    "--hf-repo": Names("-hf -hfr", "HF_REPO"),
    "--hf-file": Names("-hff", "HF_FILE"),
    "--shard": Names("--ple", "SHARD"),
    "--model-draft": Names("-md --spec-draft-model", "SPEC_DRAFT_MODEL"),
    "--hf-repo-draft": Names("-hfd -hfrd --spec-draft-hf", "SPEC_DRAFT_HF_REPO"),
    "--models-dir": Names("", "MODELS_DIR"),
    "--models-max": Names("", "MODELS_MAX"),
    "--no-models-autoload": Names(),
    "--sleep-idle-seconds": Names(),
    "--mmproj": Names("-mm", "MMPROJ"),
    "--mmproj-auto": Names("", "MMPROJ_AUTO"),
    "--no-mmproj": Names("--no-mmproj-auto", "NO_MMPROJ_AUTO"),
    "--image-min-tokens": Names("", "IMAGE_MIN_TOKENS"),
    "--image-max-tokens": Names("", "IMAGE_MAX_TOKENS"),
    "--alias": Names("-a", "ALIAS"),
    "--host": Names("", "HOST"),
    "--port": Names("", "PORT"),
    "--api-key": Names(),
    "--api-key-file": Names("", "API_KEY_FILE"),
    "--cors-origins": Names("", "CORS_ORIGINS"),
    "--ctx-size": Names("-c", "CTX_SIZE"),
    "--parallel": Names("-np", "N_PARALLEL"),
    "--threads": Names("-t", "THREADS"),
    "--device": Names("-dev", "DEVICE"),
    "--gpu-layers": Names("-ngl --n-gpu-layers", "N_GPU_LAYERS"),
    "--cache-type-k": Names("-ctk", "CACHE_TYPE_K"),
    "--cache-type-v": Names("-ctv", "CACHE_TYPE_V"),
    "--spec-type": Names("", "SPEC_TYPE"),
    "--spec-draft-n-max": Names("", "SPEC_DRAFT_N_MAX"),
    "--n-predict": Names("-n --predict", "N_PREDICT"),
    "--seed": Names("-s"),
    "--temp": Names("--temperature", "TEMPERATURE"),
    "--top-k": Names("", "TOP_K"),
    "--top-p": Names("", "TOP_P"),
    "--min-p": Names("", "MIN_P"),
    "--repeat-penalty": Names("", "REPEAT_PENALTY"),
    "--repeat-last-n": Names(),
    "--presence-penalty": Names("", "PRESENCE_PENALTY"),
    "--frequency-penalty": Names("", "FREQUENCY_PENALTY"),
    "--pooling": Names("", "POOLING"),
    "--chat-template": Names("", "CHAT_TEMPLATE"),
    "--chat-template-file": Names("", "CHAT_TEMPLATE_FILE"),
    "--chat-template-kwargs": Names("", "CHAT_TEMPLATE_KWARGS"),
    "--reasoning": Names("-rea", "REASONING"),
    "--reasoning-budget": Names("", "THINK_BUDGET"),
    "--reasoning-effort": Names("", "REASONING_EFFORT"),
    "--reasoning-format": Names("", "THINK"),
    "--reasoning-preserve": Names("", "REASONING_PRESERVE"),
    "--no-reasoning-preserve": Names("", "NO_REASONING_PRESERVE"),
    "--prefill-assistant": Names("", "PREFILL_ASSISTANT"),
    "--no-prefill-assistant": Names("", "NO_PREFILL_ASSISTANT"),
    "--ui": Names("", "UI"),
    "--webui": Names("", "WEBUI"),  # the older name, with a variable of its own
    "--no-ui": Names("", "NO_UI"),
    "--no-webui": Names("", "NO_WEBUI"),
}

# llama-server has dropped this one, which lives on as samebit's.
RETIRED = {"--draft-max": Names("--draft-n", "DRAFT_MAX")}

# These ask for what samebit always does, or tune what it does not have.
NEEDLESS = {
    "--jinja": Names("", "JINJA"),
    "--metrics": Names("", "ENDPOINT_METRICS"),
    "--slots": Names("", "ENDPOINT_SLOTS"),
    "--props": Names("", "ENDPOINT_PROPS"),
    "--embeddings": Names("--embedding", "EMBEDDINGS"),
    "--reranking": Names("--rerank", "RERANKING"),
    "--flash-attn": Names("-fa", "FLASH_ATTN"),
    "--cont-batching": Names("-cb", "CONT_BATCHING"),
    "--kv-unified": Names("-kvu", "KV_UNIFIED"),
    "--cache-prompt": Names("", "CACHE_PROMPT"),
    "--no-context-shift": Names("", "NO_CONTEXT_SHIFT"),
    "--no-mmap": Names("", "NO_MMAP"),
    "--mmproj-offload": Names("", "MMPROJ_OFFLOAD"),
    "--no-mmproj-offload": Names("", "NO_MMPROJ_OFFLOAD"),
    "--backend-sampling": Names("-bs", "BACKEND_SAMPLING"),
    "--batch-size": Names("-b", "BATCH"),
    "--ubatch-size": Names("-ub", "UBATCH"),
    "--models-autoload": Names(),
    "--spec-default": Names(),
}

# These change the model itself. Passing over one would answer with another model than was asked for.
ADAPTERS = ("--lora", "--lora-scaled", "--control-vector", "--control-vector-scaled")

_ALL = UNDERSTOOD | RETIRED | NEEDLESS
SPELLED = {spelling: flag for flag, names in _ALL.items() for spelling in names.spellings.split()}
VARIABLES = {VARIABLE_PREFIX + names.variable: flag for flag, names in _ALL.items() if names.variable}

_FREE_TEXT = ("--api-key", "--alias")  # a value may begin with a dash


class Argument(NamedTuple):
    spelling: str
    values: list[str]

    @property
    def flag(self) -> str:
        spelling = self.spelling.replace("_", "-")
        return SPELLED.get(spelling, spelling)


def grouped(argv: Sequence[str]) -> Iterator[Argument]:
    """Each flag with the words that follow it, which needs no knowledge of the flag."""

    def is_flag(index: int) -> bool:
        word, before = argv[index], Argument(argv[index - 1], []).flag
        return bool(FLAG.fullmatch(word)) and (word.startswith("--") or before not in _FREE_TEXT)

    starts = [index for index in range(len(argv)) if index == 0 or is_flag(index)]
    for start, end in zip(starts, [*starts[1:], len(argv)], strict=False):
        spelling, equals, value = argv[start].partition("=")
        yield Argument(spelling, [value] * len(equals) + list(argv[start + 1 : end]))
