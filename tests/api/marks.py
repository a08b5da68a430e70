"""A generated model that can fill in the middle."""

import gguf

from tests.files.rewriting import contents, save

MARKS = ("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|repo_name|>", "<|file_sep|>")


def with_marks(source, path, marks=MARKS, **keys):
    """A copy of a tiny model in which the marks replace fillers, with more `tokenizer.ggml` keys."""
    metadata, tensors = contents(source)
    tokens = list(metadata["tokenizer.ggml.tokens"])
    kinds = list(map(int, metadata["tokenizer.ggml.token_type"]))
    for token, mark in enumerate(marks, 755):
        tokens[token], kinds[token] = mark, int(gguf.TokenType.CONTROL)
    keys |= {"tokens": tokens, "token_type": kinds}
    return save(path, metadata | {f"tokenizer.ggml.{key}": value for key, value in keys.items()}, tensors)
