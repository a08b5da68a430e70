"""Tiny encoders with seeded weights, as transformers saves them. record.py imports this too."""

import json
import string
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

RECORDED = Path(__file__).parent / "recorded"
WIDTH, INNER, LAYERS, HEADS, POSITIONS, ROPE_BASE = 64, 96, 2, 2, 128, 1000.0
CHARACTERS = string.ascii_lowercase + string.digits + "é灯塔"
WORDS = ["the", "keep", "light", "house", "er", "rice", "cook", "ing", "The"]
WORDPIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.punctuation]
WORDPIECES += [prefix + text for text in (*CHARACTERS, *WORDS) for prefix in ("", "##")]
UNIGRAMS = ["<s>", "<pad>", "</s>", "<unk>", "▁", *string.punctuation, *CHARACTERS, *WORDS]
UNIGRAMS += [f"▁{word}" for word in WORDS]
VISIBLE_BYTES = [*range(33, 127), *range(161, 173), *range(174, 256)]
MERGES = ["t h", "th e", "Ġ the", "c o", "i n", "in g"]
BYTE_PAIRS = [
    *UNIGRAMS[:4],
    *map(chr, [*VISIBLE_BYTES, *range(256, 324)]),
    *(m.replace(" ", "") for m in MERGES),
]
VOCABULARY = 272

TEXTS = [
    "The lighthouse keeper",
    "Café: 灯塔,\r\n  cooking ☃ rice!",
    "a",
    " ".join(["the keeper cooks 12 bowls of rice."] * 3),
]
QUERY, CUT_TO = "cooking rice in the lighthouse", 18

# The class in transformers, its model_type, the pooling, and the number of labels.
CASES = {
    "bert": ("BertModel", "bert", "mean_tokens", 0),
    "bert-ranker": ("BertForSequenceClassification", "bert", None, 1),
    "xlm-roberta": ("XLMRobertaModel", "xlm-roberta", "cls_token", 0),
    "xlm-roberta-ranker": ("XLMRobertaForSequenceClassification", "xlm-roberta", None, 2),
    "nomic-bert": ("NomicBertModel", "nomic_bert", "mean_tokens", 0),
    "roberta-ranker": ("RobertaForSequenceClassification", "roberta", None, 1),
}


def weights(case):
    _, kind, _, labels = CASES[case]
    rng, found = np.random.default_rng(list(CASES).index(case)), {}

    def add(name, *shape, bias=True):
        if len(shape) == 1:
            found[f"{name}.weight"] = rng.uniform(0.5, 1.5, shape)
        else:
            found[f"{name}.weight"] = rng.normal(0, 1.2 * shape[1] ** -0.5, shape)
        if bias:
            found[f"{name}.bias"] = rng.normal(0, 0.2, shape[0])

    add("embeddings.word_embeddings", VOCABULARY, WIDTH, bias=False)
    add("embeddings.token_type_embeddings", 1 if kind.endswith("roberta") else 2, WIDTH, bias=False)
    if kind == "nomic_bert":
        add("emb_ln", WIDTH)
        for layer in (f"encoder.layers.{index}" for index in range(LAYERS)):
            add(f"{layer}.attn.Wqkv", 3 * WIDTH, WIDTH, bias=False)
            add(f"{layer}.attn.out_proj", WIDTH, WIDTH, bias=False)
            add(f"{layer}.mlp.fc11", INNER, WIDTH, bias=False)
            add(f"{layer}.mlp.fc12", INNER, WIDTH, bias=False)
            add(f"{layer}.mlp.fc2", WIDTH, INNER, bias=False)
            add(f"{layer}.norm1", WIDTH)
            add(f"{layer}.norm2", WIDTH)
        return {name: values.astype(np.float32) for name, values in found.items()}
    add("embeddings.position_embeddings", POSITIONS + 2 * (kind != "bert"), WIDTH, bias=False)
    add("embeddings.LayerNorm", WIDTH)
    for layer in (f"encoder.layer.{index}" for index in range(LAYERS)):
        for name in ("self.query", "self.key", "self.value", "output.dense"):
            add(f"{layer}.attention.{name}", WIDTH, WIDTH)
        add(f"{layer}.attention.output.LayerNorm", WIDTH)
        add(f"{layer}.intermediate.dense", INNER, WIDTH)
        add(f"{layer}.output.dense", WIDTH, INNER)
        add(f"{layer}.output.LayerNorm", WIDTH)
    if kind == "bert" or not labels:
        add("pooler.dense", WIDTH, WIDTH)
    if labels:
        found = {f"{kind.removeprefix('xlm-')}.{name}": values for name, values in found.items()}
        if kind != "bert":
            add("classifier.dense", WIDTH, WIDTH)
        add("classifier" if kind == "bert" else "classifier.out_proj", labels, WIDTH)
    return {name: values.astype(np.float32) for name, values in found.items()}


def tokenizer(kind):
    def part(role, name, segment):
        return {role: {"id": name, "type_id": segment}}

    if kind == "xlm-roberta":
        marks, (opening, closing), between, second = UNIGRAMS[:4], ("<s>", "</s>"), 2, 0
        scored = [[text, 0.0 if text in marks else -3 - n % 7 / 4] for n, text in enumerate(UNIGRAMS)]
        metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"}
        spec = {
            "model": {"type": "Unigram", "unk_id": 3, "vocab": scored},
            "normalizer": None,
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, metaspace]},
        }
    elif kind == "roberta":
        marks, (opening, closing), between, second = BYTE_PAIRS[:4], ("<s>", "</s>"), 2, 0
        ids = {text: n for n, text in enumerate(BYTE_PAIRS)}
        spec = {
            "model": {"type": "BPE", "vocab": ids, "merges": MERGES},
            "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True},
            "decoder": {"type": "ByteLevel", "add_prefix_space": True, "trim_offsets": True},
        }
    else:
        marks, (opening, closing), between, second = WORDPIECES[:5], ("[CLS]", "[SEP]"), 1, 1
        ids = {text: n for n, text in enumerate(WORDPIECES)}
        model = {"unk_token": "[UNK]", "continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
        flags = dict.fromkeys(("clean_text", "handle_chinese_chars", "lowercase"), True)
        spec = {
            "model": {"type": "WordPiece", "vocab": ids, **model},
            "normalizer": {"type": "BertNormalizer", "strip_accents": None, **flags},
            "pre_tokenizer": {"type": "BertPreTokenizer"},
        }
    single = [part("SpecialToken", opening, 0), part("Sequence", "A", 0), part("SpecialToken", closing, 0)]
    pair = [*single, *single[-1:] * (between - 1), part("Sequence", "B", second)]
    plain = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return spec | {
        "version": "1.0",
        "added_tokens": [
            {"id": n, "content": text, "special": True, **plain} for n, text in enumerate(marks)
        ],
        "post_processor": {
            "type": "TemplateProcessing",
            "single": single,
            "pair": [*pair, part("SpecialToken", closing, second)],
            "special_tokens": {
                t: {"id": t, "ids": [marks.index(t)], "tokens": [t]} for t in (opening, closing)
            },
        },
    }


def write_checkpoint(folder, case, **changes):
    """`changes` are to its config.json."""
    architecture, kind, pooling, labels = CASES[case]
    is_roberta = kind.endswith("roberta")
    config = {
        "architectures": [architecture],
        "model_type": kind,
        "vocab_size": VOCABULARY,
        "hidden_size": WIDTH,
        "intermediate_size": INNER,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": HEADS,
        "max_position_embeddings": POSITIONS + 2 * is_roberta,
        "type_vocab_size": 1 if is_roberta else 2,
        "pad_token_id": int(is_roberta),
        "layer_norm_eps": 1e-3,
    }
    if labels:
        config["id2label"] = {label: f"LABEL_{label}" for label in range(labels)}
    files = {"config.json": config | changes, "tokenizer.json": tokenizer(kind)}
    if pooling:
        modules = (("", "Transformer"), ("1_Pooling", "Pooling"), ("2_Normalize", "Normalize"))
        files["modules.json"] = [
            {"path": at, "type": f"sentence_transformers.models.{m}"} for at, m in modules
        ]
        files["1_Pooling/config.json"] = {"pooling_mode_max_tokens": False, f"pooling_mode_{pooling}": True}
        files["sentence_bert_config.json"] = {"max_seq_length": 100, "do_lower_case": False}
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    save_file(weights(case), folder / "model.safetensors", {"format": "pt"})
    return folder
