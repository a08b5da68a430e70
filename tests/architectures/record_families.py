"""Records transformers' answers for family_cases.py, in an environment that has torch and transformers.

python tests/architectures/record_families.py [CASE...]
"""

import runpy
import sys
from pathlib import Path

import numpy as np
import torch
import transformers

HERE = Path(__file__).parent
common, cases = (runpy.run_path(str(HERE / name)) for name in ("record.py", "family_cases.py"))
PROMPT_TOKENS = 100


def build(case):
    """The model, and its text weights by their names within it. Tied ones come once."""
    config = transformers.AutoConfig.for_model(**case.config)
    if case.architecture == "muse-glimmer":  # it has no class for text alone
        tower = {"num_hidden_layers": 1}
        whole = transformers.MuseGlimmerConfig(text_config=config.to_dict(), vision_config=tower)
        model = transformers.MuseGlimmerForConditionalGeneration(whole)
        trunk = model.model.language_model
    else:
        model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
        trunk = model.model
    head = {} if config.tie_word_embeddings else {"lm_head.weight": model.lm_head.weight}
    weights = {name: values for name, values in trunk.state_dict().items() if values.is_floating_point()}
    return model.float().eval(), weights | head


def record(name):
    case = cases["CASES"][name]
    model, weights = build(case)
    shapes = {key: list(values.shape) for key, values in weights.items()}
    for key, values in cases["adjusted"](
        case, common["safetensors_models"]["seeded"](shapes.items())
    ).items():
        weights[key].copy_(torch.tensor(values))
    tokens = np.random.RandomState(1).randint(case.config["vocab_size"], size=PROMPT_TOKENS).tolist()
    table = model(torch.tensor([tokens])).logits[0].double().log_softmax(-1).numpy()
    chosen = table[np.arange(len(tokens) - 1), tokens[1:]]
    common["save"](name, shapes=shapes, tokens=tokens, logprobs=chosen.round(5).tolist())


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    for name in sys.argv[1:] or cases["CASES"]:
        record(name)
