"""llama-server's /completion and /infill, and `suffix`, with a scripted token source."""

import pytest

from samebit.engine.protocol import Output, Sampling, Token
from tests.api.hosting import COMPLETIONS, hosting
from tests.api.marks import MARKS, with_marks
from tests.chat.scripted import Script

COMPLETION, INFILL = "/completion", "/infill"
PRE, SUF, MID, REPO, SEP = MARKS
CONTEXT = 400


@pytest.fixture(scope="module")
def coder_file(generated, tmp_path_factory):
    return with_marks(generated("tiny"), tmp_path_factory.mktemp("coder") / "coder.gguf")


@pytest.fixture(scope="module")
def hosted_coder(coder_file):
    defaults = Sampling(temperature=0.8, top_k=20, min_p=0.05, presence_penalty=1.5)
    with hosting(Script(coder_file, context=CONTEXT, sampling=defaults)) as host:
        yield host


@pytest.fixture
def coder(hosted_coder):
    hosted_coder.script.reset()
    return hosted_coder


def both_ways(host, reply, path=COMPLETION, **body):
    """The plain result, with which a stream must agree however many tokens a step makes."""
    body = {"prompt": "def f", "seed": 1, "return_tokens": True} | body
    host.say(reply)
    whole = host.post(path, **body)
    for host.script.tokens_a_step in (1, 4):
        host.say(reply)
        *chunks, last = host.stream(path, **body)
        assert [(chunk["stop"], len(chunk["tokens"])) for chunk in chunks] == [(False, 1)] * len(chunks)
        assert [chunk["tokens_predicted"] for chunk in chunks] == list(range(1, len(chunks) + 1))
        assert "".join(chunk["content"] for chunk in chunks) == whole["content"]
        assert [chunk["tokens"][0] for chunk in chunks] == whole["tokens"]
        assert (last["content"], last["tokens"]) == ("", [])
        assert last["timings"]["predicted_n"] == whole["timings"]["predicted_n"] == len(chunks)
        for name in ("stop", "stop_type", "stopping_word", "truncated", "has_new_line", "tokens_cached"):
            assert last[name] == whole[name]
    return whole


@pytest.mark.parametrize("path", [COMPLETION, "/completions"])
def test_a_plain_result(coder, path):
    coder.say("abcdefghijklmnopqrstuvwxyz")
    result = coder.post(path, prompt="<|im_start|>Hi", temperature=0.5, id_slot=3, mirostat=0)
    expected = {"index": 0, "content": "abcdefghijklmnopqrstuvwxyz", "tokens": [], "stop": True}
    expected |= {
        "model": "scripted",
        "prompt": "<|im_start|>Hi",
        "tokens_evaluated": 3,
        "tokens_predicted": 27,
    }
    expected |= {"stop_type": "eos", "stopping_word": "", "truncated": False, "tokens_cached": 29}
    assert {name: result[name] for name in expected} == expected
    settings = result["generation_settings"]
    assert (settings["temperature"], settings["top_k"], settings["n_predict"]) == (0.5, 20, -1)
    assert settings["seed"] == coder.job.sampling.seed


@pytest.mark.parametrize(
    "body, content, stop_type, word",
    [
        ({}, "é 語\nEN END.", "eos", ""),
        ({"stop": ["END", "x"]}, "é 語\nEN ", "word", "END"),
        ({"stop": ["END"], "n_predict": 9}, "é 語\nEN", "limit", ""),
        ({"max_tokens": 2}, "é", "limit", ""),
        ({"n_predict": 0}, "", "limit", ""),
    ],
)
def test_how_a_reply_ends(coder, body, content, stop_type, word):
    result = both_ways(coder, "é 語\nEN END.", **body)
    assert (result["content"], result["stop_type"], result["stopping_word"]) == (content, stop_type, word)
    assert (result["has_new_line"], result["truncated"]) == ("\n" in content, False)


def test_a_control_token_may_be_a_stop_string(coder):
    result = both_ways(coder, f"a{SUF}b", stop=[SUF])
    assert (result["content"], result["stop_type"], result["stopping_word"]) == ("a", "word", SUF)


def test_a_reply_that_fills_the_context_is_truncated(coder):
    result = both_ways(coder, "abcdef", prompt="x" * (CONTEXT - 2))
    assert (result["content"], result["stop_type"], result["truncated"]) == ("ab", "limit", True)


@pytest.mark.parametrize(
    "reply, indent, content",
    [
        ("a\n    b\n     c\n  d\n    e", 4, "a\n    b\n     c\n  "),
        ("a\r\n\tb\r\nc", 1, "a\r\n\tb\r\n"),
        ("a\n  b\n\n  c", 2, "a\n  b\n"),
        ("a\nb", 0, "a\nb"),
        ("a\n  b", 2, "a\n  b"),
    ],
)
def test_n_indent_ends_a_reply_at_a_line_that_is_indented_less(coder, reply, indent, content):
    result = both_ways(coder, reply, n_indent=indent)
    assert (result["content"], result["stop_type"]) == (content, "eos" if content == reply else "limit")


def test_no_clock_ends_a_reply(coder):
    coder.script.delay = 0.02
    assert both_ways(coder, "a\nb\nc\nd", t_max_predict_ms=1, t_max_prompt_ms=1)["content"] == "a\nb\nc\nd"


@pytest.mark.parametrize(
    "prompt, expected",
    [
        ([97, 98], ["ab"]),
        ([97, "bc", 100, ""], ["abcd"]),
        (["ab"], ["ab"]),
        ({"prompt_string": "ab", "multimodal_data": []}, ["ab"]),
        (["a", [98, "c"], [100], {"prompt_string": "e"}], ["a", "bc", "d", "e"]),
    ],
)
def test_the_shapes_of_a_prompt(coder, prompt, expected):
    reply = coder.post(COMPLETION, prompt=prompt)
    assert isinstance(reply, list) == (len(expected) > 1)
    assert [result["prompt"] for result in (reply if len(expected) > 1 else [reply])] == expected


def test_each_of_several_results_has_its_own_counts(coder):
    coder.say("a", "bb", "ccc", "dddd")
    results = coder.post(COMPLETION, prompt=["12345", "1234567"], n_cmpl=2)
    assert [
        (r["index"], r["content"], r["timings"]["predicted_n"], r["timings"]["prompt_n"]) for r in results
    ] == [
        (0, "a", 2, 2),
        (1, "bb", 3, 2),
        (2, "ccc", 4, 4),
        (3, "dddd", 5, 4),
    ]
    assert sorted(c["index"] for c in coder.stream(COMPLETION, prompt="a", n=2) if c["stop"]) == [0, 1]


def test_probabilities(coder):
    coder.say("abEND", "a")
    entries = coder.post(COMPLETION, prompt="x", n_probs=2, stop="END")["completion_probabilities"]
    a, b = ({"id": id, "token": chr(id), "bytes": [id], "logprob": 96.5 - id} for id in b"ab")
    assert len(entries) == 2 and entries[0] == a | {"top_logprobs": [a, b]}
    first, end, last = coder.stream(COMPLETION, prompt="x", n_probs=100)
    assert len(first["completion_probabilities"][0]["top_logprobs"]) == 20
    assert end["completion_probabilities"][0]["token"] == "" and "completion_probabilities" not in last


def test_progress_and_timings_in_a_stream(coder):
    coder.say("a")
    *reports, a, _, _ = coder.stream(COMPLETION, prompt="12345", return_progress=True, timings_per_token=True)
    assert [(each["content"], each["prompt_progress"]["processed"]) for each in reports] == [("", 3), ("", 5)]
    assert [(each["timings"]["prompt_n"], each["timings"]["predicted_n"]) for each in reports] == [
        (0, 0),
        (2, 0),
    ]
    assert a["content"] == "a" and a["timings"]["prompt_n"] == 2


@pytest.mark.parametrize(
    "body, changes",
    [
        ({"temperature": 5, "top_k": -7, "top_p": 1.5}, {"temperature": 5, "top_k": 0, "top_p": 1}),
        ({"temperature": -1}, {"temperature": 0}),
        ({"samplers": "edkypmxt"}, {"temperature": 0.8, "top_k": 20, "min_p": 0.05, "presence_penalty": 1.5}),
        ({"samplers": ["Top-K"]}, {"temperature": 1, "top_k": 20, "min_p": 0, "presence_penalty": 0}),
        ({"samplers": ["top_k", "top_p", "infill"]}, {"temperature": 0, "presence_penalty": 0}),
        (
            {"logit_bias": [["ab", -1], [7, False], ["8", 900]]},
            {"logit_bias": ((7, -100), (56, 100), (97, -1), (98, -1))},
        ),
        ({"logit_bias": {"7": 1, "a": 2}}, {"logit_bias": ((7, 1), (97, 2))}),
    ],
)
def test_sampling_is_read_as_llama_server_reads_it(coder, body, changes):
    coder.post(COMPLETION, prompt="a", **body)
    assert {name: getattr(coder.job.sampling, name) for name in changes} == changes


def test_ignore_eos_bans_the_end_tokens_and_the_unsigned_minus_one_is_a_random_seed(coder):
    settings = coder.post(COMPLETION, prompt="a", ignore_eos=True, seed=2**32 - 1)["generation_settings"]
    ends = sorted(coder.script.tokenizer.stop_tokens)
    assert coder.job.sampling.logit_bias == tuple((token, -100) for token in ends)
    assert settings["logit_bias"] == [{"token": token, "bias": None} for token in ends]
    assert settings["seed"] != 2**32 - 1


@pytest.mark.parametrize(
    "path, body, param",
    [
        (COMPLETION, {}, "prompt"),
        (COMPLETION, {"prompt": ""}, "prompt"),
        (COMPLETION, {"prompt": {}}, "prompt"),
        (COMPLETION, {"prompt": [1, [2]]}, "prompt"),
        (COMPLETION, {"prompt": [10**6, "a"]}, "prompt"),
        (COMPLETION, {"prompt": {"prompt_string": "a", "multimodal_data": ["AA"]}}, "prompt.multimodal_data"),
        (COMPLETION, {"prompt": "a", "lora": [{"id": 0, "scale": 0.5}]}, "lora"),
        (COMPLETION, {"prompt": "a", "n_probs": 1, "post_sampling_probs": True}, "post_sampling_probs"),
        (COMPLETION, {"prompt": "a", "ignore_eos": True, "regex": "a"}, "ignore_eos"),
        (INFILL, {"input_prefix": "a"}, "input_suffix"),
        (INFILL, {"input_prefix": "", "input_suffix": "", "input_extra": [{}]}, "input_extra[0].text"),
        (INFILL, {"input_prefix": [10**6], "input_suffix": ""}, "prompt"),
        (INFILL, {"input_prefix": ["a"] * 20_001, "input_suffix": ""}, "input_prefix"),
        (COMPLETION, {"prompt": "a", "logit_bias": [["a", 1]] * 20_001}, "logit_bias"),
        ("/embedding", {}, "content"),
    ],
)
def test_refusals_have_llama_servers_shape(coder, path, body, param):
    error = coder.refusal(path, **body)
    assert (error["code"], error["type"], error["param"]) == (400, "invalid_request_error", param)


def test_a_prompt_that_is_too_long_is_refused_with_both_sizes(coder):
    error = coder.refusal(COMPLETION, prompt="x" * 500, stream=True)
    assert (error["type"], error["n_prompt_tokens"], error["n_ctx"]) == (
        "exceed_context_size_error",
        500,
        CONTEXT,
    )


def test_a_failure_ends_a_stream_with_an_error(coder):
    coder.say([Output(0, [Token(97, -1, 1)]), Output(0, finish="error", error="it broke")])
    first, last = coder.stream(COMPLETION, prompt="a")
    assert (first["content"], last["error"]["code"], last["error"]["message"]) == ("a", 500, "it broke")


def test_what_an_editor_sends_as_one_types(coder):
    extra = [{"filename": "a.py", "text": "import this\n", "time": [1, 2]}, {"text": "x = 1\n"}]
    body = {
        "input_prefix": "def add(a, b):  # two numbers\n",
        "prompt": "    return ",
        "input_suffix": f"\n{MID}",
    }
    body |= {"input_extra": extra, "n_predict": 128, "n_indent": 4, "stop": [], "t_max_predict_ms": 250}
    fields = ["content", "timings/predicted_n", "truncated", "timings/none", "content/deeper", ""]
    end = coder.script.tokenizer.fim.separator
    coder.say([*b"a + b", end])
    assert coder.post(INFILL, **body, response_fields=fields) == {
        "content": "a + b",
        "timings/predicted_n": 6,
        "truncated": False,
    }
    context = f"{REPO}myproject\n{SEP}a.py\nimport this\n{SEP}tmp\nx = 1\n{SEP}filename\n{PRE}"
    assert coder.prompt == f"{context}{body['input_prefix']}    return {SUF}\n{MID}{MID}"
    assert coder.job.prompt.count(coder.script.tokenizer.fim.middle) == 1 and end in coder.job.stop_tokens
    shared = [coder.script.text(coder.job.prompt[:length]) for length in coder.job.checkpoints]
    assert shared == [context, context + body["input_prefix"]]
    assert both_ways(coder, "a\n    b\nc", INFILL, **body)["content"] == "a\n    b\n"


def test_what_an_editor_sends_to_warm_the_cache(coder):
    body = {"input_prefix": "", "input_suffix": "", "prompt": "", "input_extra": [{"text": "x = 1\n"}]}
    assert coder.post(INFILL, **body, n_predict=0, samplers=[], response_fields=[""]) == {}
    assert coder.job.max_tokens == 0 and coder.job.checkpoints


@pytest.mark.parametrize(
    "prefix, suffix, kept",
    [(999, 999, (267, 88, 0)), (999, 5, (350, 5, 0)), (5, 999, (5, 350, 0)), (100, 20, (100, 20, 2))],
)
def test_a_long_file_is_cut_around_the_cursor_and_old_excerpts_are_dropped(coder, prefix, suffix, kept):
    extra = [{"filename": "", "text": letter * 100} for letter in "XYZ"]
    body = {"input_prefix": "P" * (prefix - 1) + "Q", "input_suffix": "R" + "S" * (suffix - 1), "prompt": "_"}
    coder.post(INFILL, **body, input_extra=extra, n_predict=20)
    excerpts = "".join(f"{SEP}\n{chunk['text']}" for chunk in extra[3 - kept[2] :])
    around = f"{PRE}{'P' * (kept[0] - 1)}Q_{SUF}R{'S' * (kept[1] - 1)}{MID}"
    assert coder.prompt == f"{REPO}myproject\n{excerpts}{SEP}filename\n{around}"
    assert coder.job.max_tokens == 20


def test_a_model_with_a_bos_token_and_no_file_marks(generated, tmp_path):
    path = with_marks(generated("tiny"), tmp_path / "plain.gguf", MARKS[:3], add_bos_token=True)
    with hosting(Script(path)) as host:
        host.post(INFILL, input_prefix="a", input_suffix="b", input_extra=[{"text": "c"}])
        assert host.prompt == f"<|endoftext|>\n\n--- snippet ---\n\nc{PRE}a{SUF}b{MID}"
        results = host.post(COMPLETION, prompt=[["a", 98], [97, "b"]])
        assert [result["prompt"] for result in results] == ["<|endoftext|>ab", "ab"]


def test_a_suffix_fills_in_the_middle(coder):
    coder.say("b", "b")
    reply = coder.openai.completions.create(model="m", prompt=["a", SUF], suffix="c")
    assert [choice.text for choice in reply.choices] == ["b", "b"]
    first, second = (job.prompt for job in coder.script.jobs)
    assert coder.script.text(first) == f"{PRE}a{SUF}c{MID}" and len(second) == len(SUF) + 4
    assert coder.refusal(COMPLETIONS, prompt="a", suffix="c", echo=True)["param"] == "suffix"
    assert coder.refusal(COMPLETIONS, prompt="a", suffix="c" * 500)["code"] == "context_length_exceeded"


def test_a_model_that_cannot_fill_in_or_embed_says_so(host):
    assert host.refusal(INFILL, 501, input_prefix="", input_suffix="")["type"] == "not_supported_error"
    assert host.refusal("/embeddings", 501, input="a")["code"] == 501
    assert host.refusal(COMPLETIONS, prompt="a", suffix="b")["code"] == "unsupported_model"
