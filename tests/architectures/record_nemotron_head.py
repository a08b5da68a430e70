"""Records the drafts of transformers' general MTP layer on the Nemotron cases, as record_families.py does.

python tests/architectures/record_nemotron_head.py

The head's block is the trunk's layer of attention, and then its layer of experts.
"""

import runpy
from pathlib import Path

import torch
from transformers.modeling_layers import MtpLayer

heads = runpy.run_path(str(Path(__file__).with_name("record_glm_heads.py")))


class TwoLayers(torch.nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.layers = layers

    def forward(self, x, attention_mask, **_):
        for layer in self.layers:
            x = layer(x, attention_mask=attention_mask)
        return x


def head_of(model):
    trunk = model.model
    trunk.embed_tokens, trunk.rotary_emb = trunk.embeddings, lambda *_: None  # as other families have them
    model.config.rms_norm_eps = model.config.layer_norm_epsilon
    layer = MtpLayer(model.config, type(trunk.layers[1]), type(trunk.norm_f), layer_idx=1)
    layer.mtp_block = TwoLayers(trunk.layers[2], trunk.layers[1])
    return layer


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    for name in ("nemotron_h_moe", "nemotron_h_moe-latent"):
        heads["record"](name, head_of)
