"""Records transformers' embeddings and relevance scores on a generated Qwen3 model, for test_pooling.py.

Run it in an environment of its own that has torch and transformers:

    python tests/api/record.py
"""

import json
import runpy
import tempfile
from pathlib import Path

RECORDED = Path(__file__).parent / "recorded.json"
TEXTS = ["a", "the cat sat on the mat", "Zürich 語 🦊\n", "the rain in the north, " * 9]
QUERY = "the {document} query"
TEMPLATE = "Query: {query}<|im_end|>Document: {document}<|im_end|><think>"
YES, NO = ord("y"), ord("n")


def main():
    import torch
    import transformers

    # Not an import: with the project's root on the path, transformers would take our kernels for its own.
    safetensors_models = runpy.run_path(str(Path(__file__).parents[1] / "files/safetensors_models.py"))
    with tempfile.TemporaryDirectory() as name, torch.no_grad():
        folder = safetensors_models["write_safetensors_model"](Path(name), "qwen3")
        model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
        recorded = {"recorded_with": f"transformers {transformers.__version__}, float32"}
        states = [model.model(torch.tensor([tokenizer.encode(f"{text}<|im_end|>")]))[0][0] for text in TEXTS]
        for pooling, pool in {
            "last": lambda s: s[-1],
            "mean": lambda s: s.mean(0),
            "first": lambda s: s[0],
        }.items():
            vectors = torch.nn.functional.normalize(torch.stack([pool(state) for state in states]), dim=1)
            recorded[pooling] = vectors.double().round(decimals=5).tolist()
        prompts = [tokenizer.encode(TEMPLATE.format(query=QUERY, document=text)) for text in TEXTS]
        logits = torch.stack([model(torch.tensor([prompt])).logits[0, -1, [YES, NO]] for prompt in prompts])
        recorded["relevance"] = logits.softmax(1)[:, 0].tolist()
    RECORDED.write_text(json.dumps(recorded, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
