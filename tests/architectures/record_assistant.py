"""Records transformers' drafts for the case "gemma4" of family_cases.py, as record_families.py does.

python tests/architectures/record_assistant.py
"""

import runpy
from pathlib import Path

import numpy as np
import torch
import transformers

families = runpy.run_path(str(Path(__file__).with_name("record_families.py")))
common, cases = families["common"], families["cases"]
CASE, WIDTH, BEST = cases["CASES"]["gemma4"], 64, 5
POSITIONS = (1, 2, 23, 24, 25, 63, 64, 65, 87, 88)  # the window fills, and both of its ends cross a page


def fill(weights, seed):
    shapes = {key: list(values.shape) for key, values in weights.items()}
    seeded = common["safetensors_models"]["seeded"](shapes.items(), seed)
    for key, values in cases["adjusted"](CASE, seeded).items():
        weights[key].copy_(torch.tensor(values))
    return shapes


def build_assistant():
    own = CASE.config | {"hidden_size": WIDTH, "vocab_size_per_layer_input": 0, "num_kv_shared_layers": 2}
    config = transformers.Gemma4AssistantConfig(
        text_config=own, backbone_hidden_size=CASE.config["hidden_size"]
    )
    model = transformers.Gemma4AssistantForCausalLM(config).float().eval()
    ends = {f"{name}.weight": getattr(model, name).weight for name in ("pre_projection", "post_projection")}
    return model, model.model.state_dict() | ends


def two_drafts(trunk, assistant, tokens):
    """Both stand at the last token's position, and see what a row there sees, but for its own key."""
    past = trunk.model(torch.tensor([tokens[:-1]]), return_shared_kv_states=True)
    caches, hidden, token, tables = (
        dict(past.shared_kv_states),
        past.last_hidden_state[:, -1:],
        tokens[-1],
        [],
    )
    caches[cases["SLIDING"]] = [side[:, :, 1 - cases["WINDOW"] :] for side in caches[cases["SLIDING"]]]
    for _ in range(2):
        pair = torch.cat([trunk.model.embed_tokens(torch.tensor([[token]])), hidden], -1)
        position = torch.tensor([[len(tokens) - 1]])
        result = assistant(inputs_embeds=pair, position_ids=position, shared_kv_states=caches)
        tables.append(result.logits[0, 0].double().log_softmax(-1).numpy())
        hidden, token = result.last_hidden_state, int(tables[-1].argmax())
    return np.array(tables)


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    (trunk, weights), (assistant, own_weights) = families["build"](CASE), build_assistant()
    fill(weights, 0)
    shapes, tokens = fill(own_weights, 1), np.random.RandomState(1).randint(320, size=100).tolist()
    drafts = []
    for position in POSITIONS:
        tables = two_drafts(trunk, assistant, tokens[: position + 1])
        ids = np.argsort(-tables)[:, :BEST]
        best = np.take_along_axis(tables, ids, axis=1).round(5)
        drafts.append({"position": position, "top_ids": ids.tolist(), "top_logprobs": best.tolist()})
    common["save"]("gemma4-assistant", shapes=shapes, tokens=tokens, drafts=drafts)
