"""Records the drafts of transformers' general MTP layer on the GLM cases, as record_families.py does.

python tests/architectures/record_glm_heads.py

The head's block is a copy of the trunk's last layer.
"""

import runpy
from pathlib import Path

import numpy as np
import torch
from transformers.modeling_layers import MtpLayer

families = runpy.run_path(str(Path(__file__).with_name("record_families.py")))
common, cases = families["common"], families["cases"]
seeded = common["safetensors_models"]["seeded"]
PARTS = {"eh_proj": "eh_proj", "enorm": "enorm", "hnorm": "hnorm", "shared_head_norm": "post_norm"}


def head_of(model):
    layer = MtpLayer(model.config, type(model.model.layers[1]), type(model.model.norm), layer_idx=1)
    layer.mtp_block = model.model.layers[1]
    return layer


def record(name, head_of=head_of):
    case = cases["CASES"][name]
    model, weights = families["build"](case)
    for key, values in cases["adjusted"](case, seeded((k, v.shape) for k, v in weights.items())).items():
        weights[key].copy_(torch.tensor(values))
    layer = head_of(model).eval()
    own = {f"nextn.{ours}.weight": getattr(layer, theirs).weight for ours, theirs in PARTS.items()}
    shapes = {key: list(values.shape) for key, values in own.items()}
    for key, values in seeded(shapes.items(), 1).items():
        own[key].copy_(torch.tensor(values))
    tokens = np.random.RandomState(1).randint(320, size=common["PROMPT_TOKENS"]).tolist()
    drafts = common["clear_drafts"](model, layer, tokens)
    common["save"](f"{name}-head", shapes=shapes, tokens=tokens, drafts=drafts)


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    for name in ("glm4moe", "deepseek2"):
        record(name)
