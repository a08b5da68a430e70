"""Records transformers' answers for the tests beside it.

Run it in an environment of its own that has torch and transformers:

    python tests/architectures/record.py
"""

import copy
import json
import runpy
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from transformers.modeling_layers import MtpLayer

HERE = Path(__file__).parent
# Loaded by path: with the project's root on sys.path, transformers would import our `kernels` folder.
safetensors_models = runpy.run_path(HERE.parent / "files" / "safetensors_models.py")
qwen35 = runpy.run_path(HERE.parent / "files" / "qwen35_safetensors.py")
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT_TOKENS = 200
BEST, DRAWN = 8, 8
# A stray row for position 0 would weigh most at the first few. The others straddle chunks and pages.
DRAFT_POSITIONS = (1, 2, 3, 6, 17, 32, 33, 64, 65, 130, 199)
CLEAR_LEAD = 0.05  # of the first draft over its runner-up, so that every device makes the same one


def load(source):
    model, loading = transformers.AutoModelForCausalLM.from_pretrained(
        source, dtype=torch.float32, output_loading_info=True
    )
    assert not any(loading.values()), loading
    return model


def logprobs(source, tokens):
    return load(source)(torch.tensor([tokens])).logits[0].double().log_softmax(-1).numpy()


def save(name, **fields):
    fields = {"recorded_with": f"transformers {transformers.__version__}, float32"} | fields
    (HERE / "recorded" / f"{name}.json").write_text(json.dumps(fields, separators=(",", ":")) + "\n")


def record_generated(name):
    tokens = np.random.RandomState(1).randint(safetensors_models["VOCAB"], size=PROMPT_TOKENS).tolist()
    with tempfile.TemporaryDirectory() as folder:
        table = logprobs(safetensors_models["write_safetensors_model"](Path(folder), name), tokens)
    save(name, tokens=tokens, logprobs=table[np.arange(len(tokens) - 1), tokens[1:]].round(5).tolist())


def mtp_layer(model, tensors):
    """transformers leaves Qwen3.5's head out when it loads, so this fills its general MTP layer."""
    config = copy.deepcopy(model.config)
    config.layer_types[0] = "full_attention"
    layer = MtpLayer(config, type(model.model.layers[0]), type(model.model.norm), layer_idx=0)
    parts = {"fc": "eh_proj", "pre_fc_norm_embedding": "enorm", "pre_fc_norm_hidden": "hnorm"}
    parts |= {"norm": "post_norm", "layers.0": "mtp_block"}
    layer.load_state_dict(
        {
            name.replace(f"mtp.{theirs}.", f"{ours}."): torch.tensor(values)
            for name, values in tensors.items()
            for theirs, ours in parts.items()
            if name.startswith(f"mtp.{theirs}.")
        }
    )
    return layer.eval()


def two_drafts(model, layer, tokens):
    """The head's row at position p has token p and the hidden state of p - 1. There is none at 0."""
    states, tokens, tables = model.model(torch.tensor([tokens[:-1]])).last_hidden_state, tokens[1:], []
    for _ in range(2):
        embedded = model.model.embed_tokens(torch.tensor([tokens]))
        positions = torch.arange(1, len(tokens) + 1)[None]
        mask = torch.full((1, 1, len(tokens), len(tokens)), -torch.inf).triu(1)
        has_axes = hasattr(model.model.rotary_emb, "mrope_section")
        angles = model.model.rotary_emb(embedded, positions.expand(3, 1, -1) if has_axes else positions)
        state = layer(embedded, states, angles, mask, positions, None)[:, -1:]
        tables.append(model.lm_head(state)[0, 0].double().log_softmax(-1).numpy())
        states, tokens = torch.cat([states, state], 1), [*tokens, int(tables[-1].argmax())]
    return np.array(tables)


def clear_drafts(model, layer, tokens):
    drafts = []
    for position in DRAFT_POSITIONS:
        tables = two_drafts(model, layer, tokens[: position + 1])
        ids = np.argsort(-tables)[:, :BEST]
        best = np.take_along_axis(tables, ids, axis=1).round(5)
        if best[0, 0] - best[0, 1] > CLEAR_LEAD:
            drafts.append({"position": position, "ids": ids.tolist(), "logprobs": best.tolist()})
    return drafts


def write_qwen35(folder, name):
    config = qwen35["CONFIGS"][name]
    tensors = qwen35["adjusted"](safetensors_models["seeded"](qwen35["shapes"](config)))
    safetensors_models["write_folder"](Path(folder), config, tensors, "F32")
    return tensors


def record_qwen35(name):
    tokens = np.random.RandomState(1).randint(safetensors_models["VOCAB"], size=PROMPT_TOKENS).tolist()
    with tempfile.TemporaryDirectory() as folder:
        tensors = write_qwen35(folder, name)
        model, table = load(folder), logprobs(folder, tokens)
    drafts = clear_drafts(model, mtp_layer(model, tensors), tokens)
    chosen = table[np.arange(len(tokens) - 1), tokens[1:]]
    save(name, tokens=tokens, logprobs=chosen.round(5).tolist(), drafts=drafts)


def record_smollm():
    """Whole distributions would be 100 MB. This keeps each one's best tokens, and draws from its tail."""
    text = (HERE / "passage.txt").read_text()
    tokens = transformers.AutoTokenizer.from_pretrained(SMOLLM).encode(text)
    table, rng, ids = logprobs(SMOLLM, tokens), np.random.RandomState(0), []
    for row in table:
        best, tail = np.argsort(-row)[:BEST], np.exp(row)
        tail[best] = 0
        ids.append([*best.tolist(), *rng.choice(len(row), DRAWN, p=tail / tail.sum()).tolist()])
    kept = np.take_along_axis(table, np.array(ids), axis=1)
    save("smollm", tokens=tokens, best=BEST, ids=ids, logprobs=kept.round(4).tolist())


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    for name in qwen35["CONFIGS"]:
        record_qwen35(name)
    for name in safetensors_models["CONFIGS"]:
        record_generated(name)
    record_smollm()
