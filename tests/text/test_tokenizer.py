import itertools

import numpy as np
import pytest
import tokenizers
from gguf import TokenType
from hypothesis import given, settings
from hypothesis import strategies as st

from samebit.engine.files.hub import snapshots
from samebit.engine.files.model_file import ModelFile
from samebit.engine.text.fim import Fim
from samebit.engine.text.splits import SPLITS
from samebit.engine.text.tokenizer import Tokenizer
from tests.conftest import SMOLLM
from tests.files.refusals import refused
from tests.files.rewriting import save
from tests.files.safetensors_models import byte_alphabet

ALPHABET = byte_alphabet()
DISTINCT = list({(s.pattern, s.single_digits, s.isolated): pre for pre, s in SPLITS.items()}.values())
SPECIAL = {
    "<|im_end|>": TokenType.CONTROL,
    "<|endoftext|>": TokenType.CONTROL,
    "<思考>": TokenType.USER_DEFINED,
}
TEXTS = [
    "It's 12345 o'clock, and WE'LL see:\r\n\r\n\tx  =  f(3.14);   \n",
    "Привет, мир! Γειά σου. مرحبًا بالعالم. שָׁלוֹם. नमस्ते दुनिया। สวัสดีครับ 你好，世界。안녕 🙂👩‍👩‍👧",
    "   ",
    "",
    "e\u0301 and é \x00\x04\x7f ½ ٣٤",
]


def byte_level(folder, pre, merges=(("Ġ", "Ġ"),), words=(), architecture="llama", **changes):
    merges = list(dict.fromkeys(merges))
    normal = list(dict.fromkeys([*ALPHABET, *(left + right for left, right in merges), *words]))
    metadata = {
        "model": "gpt2",
        "pre": pre,
        "tokens": [*normal, *SPECIAL, "[PAD]"],
        "token_type": [int(kind) for kind in [1] * len(normal) + [*SPECIAL.values(), TokenType.UNUSED]],
        "merges": [" ".join(pair) for pair in merges],
        "eos_token_id": len(normal),
        "bos_token_id": len(normal) + 1,
    } | changes
    keys = {f"tokenizer.ggml.{key}": value for key, value in metadata.items() if value is not None}
    keys["general.architecture"] = architecture
    return Tokenizer(ModelFile(save(folder / "vocabulary.gguf", keys)))


def words_of(folder, pre, text):
    """With a merge for every two neighbouring spans of the text, each token is one whole word."""
    spelt = "".join(ALPHABET[byte] for byte in text.encode())
    cuts = itertools.combinations(range(len(spelt) + 1), 3)
    tokenizer = byte_level(folder, pre, [(spelt[a:b], spelt[b:c]) for a, b, c in cuts])
    return [tokenizer.token_bytes(token).decode() for token in tokenizer.encode(text, special=False)]


@pytest.mark.parametrize(
    ("pre", "words"),
    [
        ("qwen35", "We|'LL| pay| |1|2|3|4|!\n\n|  | ok"),
        ("qwen35", "नमस्ते| दुनिया|।"),
        ("qwen35", "สวัสดี| ครับ"),
        ("qwen35", "مرحبًا|،| שָׁלוֹם"),
        ("qwen35", "你好|，世界|。| 안녕"),
        ("qwen35", "Привет|,| cafe\u0301s| 🙂🙂"),
        ("qwen35", "a|  \r\n|\tb|(c|  "),
        ("qwen2", "नमस|्त|े| cafe|\u0301s"),
        ("qwen2", "We|'LL| |1|2|3|4"),
        ("llama-bpe", "We|'LL| |123|456|7|.\n"),
        *(
            (pre, "We'LL| pay|Pal| HTMLParser| |123|4|./\n|नमस्ते")
            for pre in ("gpt-4o", "llama4", "minimax-m2")
        ),
        *((pre, "We|'LL| pay|Pal| |1|2|./\n|नमस्ते") for pre in ("tekken", "pixtral")),
        *((pre, "We|'LL| payPal|  | |123|4") for pre in ("glm4", "lfm2")),
        ("minicpm5", "We|'LL| payPal|   |123|4"),
        ("joyai-llm", "a|.py|  |123|4| x|中文です|y|(|é| +=\n"),
        ("gpt-2", "We|'|LL|'ll| 1234|.|\n| ok"),
        ("smollm", "we|'ll| |1|2|.|\n| ok"),
    ],
)
def test_text_is_split_as_the_model_expects(tmp_path, pre, words):
    assert words_of(tmp_path, pre, words.replace("|", "")) == words.split("|")


@pytest.mark.parametrize(("pre", "length"), [("llama-bpe", 1), ("llama3", 1), ("qwen2", 4)])
def test_only_llama_takes_a_listed_word_without_merges(tmp_path, pre, length):
    tokenizer = byte_level(tmp_path, pre, words=["word"])
    assert len(tokenizer.encode("word", special=False)) == length
    assert tokenizer.add_bos == (length == 1)


@pytest.mark.parametrize(
    ("pre", "whole", "bos"),
    [
        *((pre, True, True) for pre in ("lfm2", "tekken", "pixtral")),
        *((pre, True, False) for pre in ("glm4", "minicpm5")),
        *((pre, False, False) for pre in ("gpt-4o", "llama4", "minimax-m2", "joyai-llm")),
    ],
)
def test_whole_words_and_bos_go_by_the_pre_tokenizer(tmp_path, pre, whole, bos):
    tokenizer = byte_level(tmp_path, pre, words=["word"])
    assert (len(tokenizer.encode("word", special=False)) == 1, tokenizer.add_bos) == (whole, bos)


@pytest.mark.parametrize("pre", DISTINCT)
def test_any_text_comes_back_unchanged(tmp_path, pre):
    tokenizer = byte_level(tmp_path, pre)

    @settings(max_examples=60)
    @given(st.lists(st.text() | st.sampled_from([*SPECIAL, *TEXTS])).map("".join), st.booleans())
    def check(text, special):
        tokens = tokenizer.encode(text, special)
        assert b"".join(map(tokenizer.token_bytes, tokens)) == text.encode()
        assert special or not any(map(tokenizer.is_control, tokens))

    check()


@pytest.mark.parametrize("pre", DISTINCT)
def test_a_million_spaces_are_encoded(tmp_path, pre):
    assert len(byte_level(tmp_path, pre).encode(" " * 1_100_001 + "x", special=False)) == 550_002


def test_special_tokens(tmp_path):
    tokenizer = byte_level(tmp_path, "qwen35")
    assert tokenizer.special_tokens == {"<|im_end|>": 257, "<|endoftext|>": 258, "<思考>": 259}
    assert tokenizer.encode("a<思考><|im_end|>", special=True) == [97, 259, 257]
    assert tokenizer.encode("a<思考><|im_end|>", special=False) == [97, 259, *b"<|im_end|>"]
    assert [tokenizer.token_id(text) for text in ("<思考>", "a", "absent")] == [259, 97, None]
    assert tokenizer.stop_tokens == (257, 258)
    assert [tokenizer.token_bytes(token) for token in (260, 261, -1)] == [b""] * 3


@pytest.mark.parametrize("kind", [TokenType.NORMAL, TokenType.USER_DEFINED])
def test_the_marks_of_a_turn_are_control_tokens_whatever_their_type(tmp_path, kind):
    types = [1] * 257 + [int(kind)] * 3 + [4, 5]
    tokenizer = byte_level(tmp_path, "qwen2", words=["<|im_start|>"], token_type=types)
    assert tokenizer.encode("<|im_start|>a<|im_end|>", special=True) == [257, 97, 258]
    assert tokenizer.encode("<|im_start|>", special=False) == [*b"<|im_start|>"]
    assert tokenizer.stop_tokens == (258, 259)


@pytest.mark.parametrize(
    ("ends", "marks", "plain"),
    [
        ("<turn|> <eos> <|tool_response>", '<|turn> <|channel> <channel|> <|tool_call> <|"|>', "</s> <s>"),
        ("<end_of_turn> <eos>", "<start_of_turn> <start_of_image>", "</s>"),
        ("<|return|> <|call|>", "<|end|> <|start|> <|channel|> <|message|> <|constrain|>", "<eos>"),
        ("<|eot|> <|end_of_text|>", "<|eom|> <|start|> <|message|>", "<eos>"),
        ("<|user|> <|observation|>", "<|assistant|> [gMASK]", "</s>"),
        ("[e~[", "]~b] ]~!b[", "</s>"),
        ("</s>", "[TOOL_CALLS] [ARGS] [INST] [/THINK]", "<eos>"),
        ("<|end|>", "<|user|>", "<|call|> [INST]"),
    ],
)
def test_each_family_has_its_own_ends_and_marks(tmp_path, ends, marks, plain):
    """The file types them all as ordinary, and names a pause as the end of a message."""
    ends, marks, plain = ends.split(), marks.split(), plain.split()
    keys = {"eom_token_id": 257} if marks[0] in ("<|end|>", "<|eom|>") else {}
    tokenizer = byte_level(tmp_path, "gpt-4o", words=marks + ends + plain, **keys)
    assert {tokenizer.tokens[token] for token in tokenizer.stop_tokens} == {*ends, *list(SPECIAL)[:2]}
    assert not any(map(tokenizer.special_tokens.get, plain))
    for text in ends + marks:
        assert tokenizer.encode(text, special=True) == [tokenizer.token_id(text)]
        assert tokenizer.encode(text, special=False) == [*text.encode()]


def test_marks_for_filling_in_are_found_by_their_text(tmp_path):
    names = ("fim_prefix", "fim_suffix", "fim_middle", "fim_pad", "repo_name", "file_sep")
    tokenizer = byte_level(tmp_path, "qwen2", words=[f"<|{name}|>" for name in names])
    assert tokenizer.fim == Fim(*range(257, 263))
    assert tokenizer.stop_tokens == (263, 264, 260, 261, 262)
    assert tokenizer.encode("<|fim_prefix|>a", special=True) == [257, 97]
    assert tokenizer.encode("<|fim_prefix|>", special=False) == [*b"<|fim_prefix|>"]
    assert byte_level(tmp_path, "qwen2").fim == Fim(*[None] * 6)


def test_keys_name_the_marks_for_filling_in(tmp_path):
    keys = {"fim_pre_token_id": 0, "suffix_token_id": 1, "fim_sep_token_id": 2, "fim_pad_token_id": 999}
    tokenizer = byte_level(tmp_path, "qwen2", words=["<PRE>", "<MID>"], **keys)
    assert tokenizer.fim == Fim(0, 1, 258, None, None, 2)
    assert tokenizer.stop_tokens == (259, 260, 2)


@pytest.mark.parametrize("pre", [None, "default"])
@pytest.mark.parametrize(
    ("architecture", "words", "assumed"),
    [
        ("qwen35moe", [], "qwen35"),
        ("qwen2", [], "qwen2"),
        ("llama", ["<|begin_of_text|>"], "llama-bpe"),
        ("llama", [], "gpt-2"),
    ],
)
def test_an_unnamed_split_is_the_familys_with_a_warning(tmp_path, caplog, pre, architecture, words, assumed):
    merges = [("1", "2"), ("12", "3"), ("123", "4"), ("e", "Ì")]  # where the four splits differ
    unnamed, named = (byte_level(tmp_path, name, merges, words, architecture) for name in (pre, assumed))
    assert unnamed.encode("1234 e\u0301", special=False) == named.encode("1234 e\u0301", special=False)
    assert f"names no pre-tokenizer, so {assumed}'s is assumed" in caplog.text


def test_a_lone_surrogate_is_refused(tmp_path):
    with refused("surrogate at character 1"):
        byte_level(tmp_path, "qwen35").encode("a\ud83d", special=False)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"pre": "viking"}, "unsupported pre-tokenizer 'viking'; supported: qwen35"),
        ({"model": "bert"}, "unsupported tokenizer 'bert'"),
        ({"tokens": None}, "no tokenizer.ggml.tokens"),
        ({"tokens": [1, 2]}, "tokenizer.ggml.tokens has the wrong type"),
        ({"token_type": [1]}, "1 entries in tokenizer.ggml.token_type for 261 tokens"),
        ({"merges": [("a", "b c")]}, "damaged tokenizer"),
    ],
)
def test_a_bad_vocabulary_is_named(tmp_path, changes, message):
    with refused(message):
        byte_level(tmp_path, **{"pre": "qwen35"} | changes)


def test_smollm_matches_its_own_tokenizer(smollm):
    ours = Tokenizer(ModelFile(smollm))
    theirs = tokenizers.Tokenizer.from_file(snapshots(SMOLLM)[0] / "tokenizer.json").compile()

    @settings(max_examples=200)
    @given(st.lists(st.text() | st.sampled_from([*TEXTS, "<|im_start|>user\n", " the 2024"])).map("".join))
    def check(text):
        assert ours.encode(text, special=True) == theirs.encode(text).ids

    check()
    assert (ours.add_bos, ours.eos, ours.stop_tokens) == (False, 2, (2, 0, ours.token_id("<reponame>")))


@pytest.mark.parametrize("name", ["llama-spm", "gemma-4-cut"])
def test_tokens_match_recorded_ids(shared, name):
    path = shared / f"models/vocab/{name}.gguf"
    tokenizer = Tokenizer(ModelFile(path))
    texts = path.with_suffix(".gguf.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
    lines = path.with_suffix(".gguf.out").read_text().splitlines()
    assert len(texts) > 40
    for text, line in zip(texts, lines, strict=True):
        tokens = tokenizer.encode(text, special=False)
        assert tokens == [int(token) for token in line.split()]
        assert b"".join(map(tokenizer.token_bytes, tokens))[tokenizer.space_prefix :] == text.encode()


@pytest.mark.parametrize(("space_prefix", "start"), [(True, ["▁"]), (False, [])])
def test_sentencepiece_joins_by_score_and_falls_back_to_bytes(tmp_path, space_prefix, start):
    normal = {"▁": 0, "a": 0, "b": 0, "c": 0, "ab": -2, "bc": -1}
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *normal]
    keys = {
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": [2, 3, 3] + [6] * 256 + [1] * len(normal),
        "tokenizer.ggml.scores": np.array([0] * 259 + list(normal.values()), float),
        "tokenizer.ggml.add_space_prefix": space_prefix,
    }
    tokenizer = Tokenizer(ModelFile(save(tmp_path / "vocabulary.gguf", keys)))
    spelt = [tokens[token] for token in tokenizer.encode("abc é</s>ab", special=True)]
    assert spelt == [*start, "a", "bc", "▁", "<0xC3>", "<0xA9>", "</s>", *start, "ab"]
    assert (tokenizer.bos, tokenizer.eos, tokenizer.add_bos) == (1, 2, True)


def spelt_by_character(folder, model, normal, user_defined=(), **keys):
    bytes_ = [f"<0x{byte:02X}>" for byte in range(256)]
    tokens = ["<pad>", "<eos>", "<bos>", "<unk>", *bytes_, *normal, *user_defined]
    types = [3] * 4 + [6] * 256 + [1] * len(normal) + [4] * len(user_defined)
    keys |= {"model": model, "tokens": tokens, "token_type": types}
    metadata = {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
    return Tokenizer(ModelFile(save(folder / "vocabulary.gguf", metadata)))


def test_gemma_4_joins_by_rank_and_always_takes_a_bos(tmp_path):
    normal = ["▁", "a", "b", "c", "ab", "bc", "\n", "\n\n", "▁a"]
    scores = np.array([0] * 265 + [9, 0, 0, 0], float)
    keys = {"merges": ["a b", "b c", "\n \n", "▁ a"], "scores": scores, "add_bos_token": False}
    tokenizer = spelt_by_character(tmp_path, "gemma4", normal, **keys)
    tokens = tokenizer.encode("abc a\n\n\né", special=False)
    assert [tokenizer.tokens[t] for t in tokens] == ["ab", "c", "▁a", "\n\n", "\n", "<0xC3>", "<0xA9>"]
    assert b"".join(map(tokenizer.token_bytes, tokens)).decode() == "abc a\n\n\né"
    assert (tokenizer.bos, tokenizer.eos, tokenizer.add_bos) == (2, 1, True)


def test_gemma_3_has_whole_tokens_for_runs_of_white_space(tmp_path):
    runs = ["\n", "\n\n", "  ", "   ", "<start_of_turn>", "<end_of_turn>"]
    keys = {"bos_token_id": 2, "eos_token_id": 1, "unknown_token_id": 3, "add_space_prefix": False}
    tokenizer = spelt_by_character(tmp_path, "llama", ["▁", "a", "▁a"], runs, **keys)
    tokens = tokenizer.encode("a a\n\n\n    a<end_of_turn>", special=True)
    assert [tokenizer.tokens[t] for t in tokens] == ["a", "▁a", "\n\n", "\n", "   ", "▁a", "<end_of_turn>"]
    assert tokenizer.stop_tokens == (1, tokens[-1])
    assert tokens[-1] not in tokenizer.encode("<end_of_turn>", special=False)
