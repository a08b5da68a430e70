"""Records transformers' replies for image_cases.py, in an environment that has torch and transformers.

The image's vectors are those that tests/vision/record.py recorded, so this tries the text model's side.

    python tests/architectures/record_images.py
"""

import json
import runpy
from pathlib import Path

import torch
import transformers as hf
from transformers.modeling_outputs import BaseModelOutputWithPooling
from transformers.models.qwen3_vl.modeling_qwen3_vl import BaseModelOutputWithDeepstackFeatures

HERE = Path(__file__).parent
common, cases = (runpy.run_path(str(HERE / name)) for name in ("record.py", "image_cases.py"))
PLACEHOLDER = cases["PLACEHOLDER"]
REPLY_TOKENS, BEST = 8, 5
UNUSED_TOWER = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}


def qwen3vl(text, vectors, grid, classes=(hf.Qwen3VLForConditionalGeneration, hf.Qwen3VLConfig)):
    tower = {"hidden_size": 32, "intermediate_size": 32, "depth": 1, "num_heads": 2}
    ids = {"image_token_id": PLACEHOLDER, "vision_start_token_id": cases["VISION_START"]}
    model = classes[0](classes[1](text_config=text, vision_config=tower, **ids))
    first, *levels = ([level, level] for level in vectors.split(32, 1))
    features = BaseModelOutputWithDeepstackFeatures(pooler_output=first, deepstack_features=levels)
    patches = torch.tensor([[1, 2 * grid[0], 2 * grid[1]]] * 2)
    return model, features, lambda kinds: {"mm_token_type_ids": kinds, "image_grid_thw": patches}


def qwen4exp(text, vectors, grid):
    classes = hf.Qwen4ExpForConditionalGeneration, hf.Qwen4ExpConfig
    model, features, more = qwen3vl(text, vectors, grid, classes)
    return model, BaseModelOutputWithPooling(pooler_output=features.pooler_output), more


def gemma3(text, vectors, grid):
    config = hf.Gemma3Config(text_config=text, vision_config=UNUSED_TOWER, image_token_index=PLACEHOLDER)
    features = BaseModelOutputWithPooling(pooler_output=torch.stack([vectors, vectors]))
    return hf.Gemma3ForConditionalGeneration(config), features, lambda kinds: {"token_type_ids": kinds}


def gemma4(text, vectors, grid):
    config = hf.Gemma4Config(
        text_config=text, vision_config=None, audio_config=None, image_token_id=PLACEHOLDER
    )
    features = BaseModelOutputWithPooling(pooler_output=[vectors, vectors])
    return hf.Gemma4ForConditionalGeneration(config), features, lambda kinds: {"mm_token_type_ids": kinds}


def record(name, build):
    case, side = cases["CASES"][name]
    image = json.loads(
        (HERE.parent / "vision" / "recorded" / f"{cases['TOWERS'].get(name, name)}.json").read_text()
    )
    vectors, grid = torch.tensor(image["vectors"]), [pixels // side for pixels in image["size"][::-1]]
    model, features, more = build(dict(case.config), vectors, grid)
    model.set_attn_implementation("eager")
    weights = model.float().eval().model.language_model.state_dict()
    weights = {key: values for key, values in weights.items() if values.is_floating_point()}
    if not model.config.tie_word_embeddings:
        weights["lm_head.weight"] = model.lm_head.weight
    shapes = {key: list(values.shape) for key, values in weights.items()}
    seeded = common["safetensors_models"]["seeded"](shapes.items())
    for key, values in cases["families"]["adjusted"](case, seeded).items():
        weights[key].copy_(torch.tensor(values))
    tokens = [token for part in cases["parts"]([PLACEHOLDER] * len(vectors)) for token in part]
    kinds, best = [int(token == PLACEHOLDER) for token in tokens], []
    for _ in range(REPLY_TOKENS):
        given = {"mm_encoder_outputs": {"image": features}} | more(torch.tensor([kinds]))
        logits = model(input_ids=torch.tensor([tokens]), **given).logits[0, -1]
        best.append(logits.double().log_softmax(-1).topk(BEST))
        tokens, kinds = [*tokens, int(best[-1].indices[0])], [*kinds, 0]
    common["save"](
        f"images-{name}",
        shapes=shapes,
        greedy=tokens[-REPLY_TOKENS:],
        top_ids=[row.indices.tolist() for row in best],
        top_logprobs=[row.values.numpy().round(5).tolist() for row in best],
    )


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    for build in (qwen3vl, qwen4exp, gemma3, gemma4):
        record(build.__name__, build)
