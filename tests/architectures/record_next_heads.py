"""Records drafts for the cases "qwen3next" and "qwen4exp", as record_families.py records their trunks.

transformers loads neither head. Each is a model of one attention layer there, and this makes its input.

python tests/architectures/record_next_heads.py
"""

import runpy
from pathlib import Path

import numpy as np
import torch

families = runpy.run_path(str(Path(__file__).with_name("record_families.py")))
common, cases = families["common"], families["cases"]
seeded = common["safetensors_models"]["seeded"]
BEST = 5
POSITIONS = (1, 2, 3, 6, 17, 32, 33, 47, 54)  # past these, the head's indexer would drop keys


def filled(case, seed):
    model, weights = families["build"](case)
    shapes = {key: list(values.shape) for key, values in weights.items()}
    for key, values in cases["adjusted"](case, seeded(shapes.items(), seed)).items():
        weights[key].copy_(torch.tensor(values))
    return model, shapes


def run(model, states=None, **inputs):
    """What the output reads, and what a head does: the same, or with streams, the last layer's result."""
    layers, results = model.model.layers, []
    hooks = [layers[-1].register_forward_hook(lambda _, __, result: results.append(result))]
    if states is not None:
        hooks.append(layers[0].register_forward_pre_hook(lambda _, given: (states, *given[1:])))
    last = model.model(**inputs, use_cache=False).last_hidden_state
    for hook in hooks:
        hook.remove()
    return last, results[0] if hasattr(model.config, "hc_count") else last


def two_drafts(trunk, head, own, tokens):
    """The head's row at position p has token p and the state of p - 1. There is none at 0."""
    width, tables = trunk.config.hidden_size, []
    states, tokens = run(trunk, input_ids=torch.tensor([tokens[:-1]]))[1], tokens[1:]
    for _ in range(2):
        embedded = trunk.model.embed_tokens(torch.tensor([tokens]))
        streams = torch.rms_norm(states.unflatten(-1, (-1, width)), [width], eps=1e-6)
        normed = torch.rms_norm(embedded, [width], own["enorm"], 1e-6)[:, :, None].expand_as(streams)
        joined = torch.cat([normed, streams * own["hnorm"].view(-1, width)], -1) @ own["eh_proj"].T
        positions = torch.arange(1, len(tokens) + 1)[None]
        last, state = run(head, joined.flatten(-2), inputs_embeds=embedded, position_ids=positions)
        tables.append(trunk.lm_head(last)[0, -1].double().log_softmax(-1).numpy())
        states, tokens = torch.cat([states, state[:, -1:]], 1), [*tokens, int(tables[-1].argmax())]
    return np.array(tables)


def record(name):
    case = cases["CASES"][name]
    one_layer = {"num_hidden_layers": 1, "layer_types": [cases["FULL"]], "ple_layer_ids": []}
    (trunk, _), (head, shapes) = filled(case, 0), filled(case.having(one_layer, {}), 1)
    width, streams = case.config["hidden_size"], case.config.get("hc_count", 1)
    own_shapes = {"eh_proj": [width, 2 * width], "enorm": [width], "hnorm": [streams * width]}
    own = {key: torch.tensor(values) for key, values in seeded(own_shapes.items(), 2).items()}
    tokens, drafts = np.random.RandomState(1).randint(320, size=POSITIONS[-1] + 1).tolist(), []
    for position in POSITIONS:
        tables = two_drafts(trunk, head, own, tokens[: position + 1])
        ids = np.argsort(-tables)[:, :BEST]
        best = np.take_along_axis(tables, ids, axis=1).round(5)
        if best[0, 0] - best[0, 1] > common["CLEAR_LEAD"]:
            drafts.append({"position": position, "ids": ids.tolist(), "logprobs": best.tolist()})
    common["save"](f"{name}-head", shapes=shapes, own_shapes=own_shapes, tokens=tokens, drafts=drafts)


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    for name in ("qwen3next", "qwen4exp"):
        record(name)
