"""Records what transformers gives for the seeded encoders, and sentence-transformers for the trained ones.

Run it as `python tests/encoders/record.py [CASE...]`, where both are installed. The tests need neither.
"""

import base64
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import seeded
import texts
import torch
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer


def seeded_case(case):
    architecture, _, pooling, labels = seeded.CASES[case]
    with tempfile.TemporaryDirectory() as name:
        folder = seeded.write_checkpoint(Path(name), case)
        model, report = getattr(transformers, architecture).from_pretrained(folder, output_loading_info=True)
        assert not report["missing_keys"] and not report["unexpected_keys"], report
        tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))

    def run(*given, **options):
        inputs = tokenizer(*given, return_tensors="pt", return_token_type_ids=True, **options)
        output = model(**inputs)
        if labels:
            result = output.logits[0]
        else:
            result = output.last_hidden_state[0].mean(0) if pooling == "mean_tokens" else output[0][0, 0]
        return {"tokens": inputs["input_ids"][0].tolist(), "result": [round(x, 5) for x in result.tolist()]}

    inputs = [(seeded.QUERY, text) if labels else (text,) for text in seeded.TEXTS]
    return {
        "whole": [run(*each) for each in inputs],
        "cut": [run(*each, truncation=True, max_length=seeded.CUT_TO) for each in inputs],
    }


def trained():
    found = {}
    for name in texts.EMBEDDERS:
        model = SentenceTransformer(name, device="cpu")
        vectors = model.encode(texts.TEXTS, normalize_embeddings=True).astype(np.float16)
        found[name] = {
            "tokens": model.tokenizer(texts.TEXTS)["input_ids"],
            "float16": base64.b64encode(vectors.tobytes()).decode(),
            "context": model.max_seq_length,
        }
    pairs = [(texts.QUERY, document) for document in texts.DOCUMENTS]
    logits = CrossEncoder(texts.RERANKER, device="cpu").predict(pairs, activation_fn=torch.nn.Identity())
    return found | {texts.RERANKER: {"logits": logits.tolist()}}


if __name__ == "__main__":
    with torch.no_grad():
        names = sys.argv[1:] or [*seeded.CASES, "trained"]
        recorded = {name: trained() if name == "trained" else seeded_case(name) for name in names}
    for name, content in recorded.items():
        content["transformers"] = transformers.__version__
        (seeded.RECORDED / f"{name}.json").write_text(json.dumps(content, separators=(",", ":")) + "\n")
