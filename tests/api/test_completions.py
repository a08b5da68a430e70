"""/v1/completions, /v1/models and llama-server's routes, with a scripted token source."""

import pytest

from tests.api.hosting import CHAT, COMPLETIONS, hosting
from tests.chat.conversations import HELLO, WEATHER
from tests.chat.scripted import Script


@pytest.mark.parametrize(
    "prompt, tokens",
    [
        ("ab", [[97, 98]]),
        ([97, 98], [[97, 98]]),
        (["a", "b"], [[97], [98]]),
        ([[97], [98, 99]], [[97], [98, 99]]),
    ],
)
def test_forms_of_prompt(host, prompt, tokens):
    host.say(*"wxyz")
    reply = host.post(COMPLETIONS, prompt=prompt, n=2)
    assert [job.prompt for job in host.script.jobs] == [each for each in tokens for _ in range(2)]
    assert [(choice["index"], choice["text"]) for choice in reply["choices"]] == [
        *enumerate("wxyz"[: 2 * len(tokens)])
    ]
    assert reply["usage"]["prompt_tokens"] == sum(map(len, tokens)) and host.job.max_tokens == 16


def test_a_raw_prompt_may_hold_control_tokens_and_its_reply_is_not_parsed(host):
    host.say("<think>a</think>")
    assert host.post(COMPLETIONS, prompt="<|im_end|>")["choices"][0]["text"] == "<think>a</think>"
    assert host.job.prompt == [host.script.tokenizer.eos]


def test_echo_with_logprobs(host):
    host.say("cd", "cd")
    body = {"prompt": "aéb", "echo": True, "logprobs": 1}
    (choice,) = host.post(COMPLETIONS, **body)["choices"]
    assert choice["text"] == "aébcd"
    assert choice["logprobs"]["tokens"] == ["a", "bytes:\\xc3", "bytes:\\xa9", "b", "c", "d"]
    assert choice["logprobs"]["token_logprobs"] == [None] + [-0.5] * 5
    assert choice["logprobs"]["text_offset"] == [0, 1, 1, 2, 3, 4]
    assert choice["logprobs"]["top_logprobs"][::5] == [None, {"d": -0.5}]
    chunks = [chunk["choices"][0] for chunk in host.stream(COMPLETIONS, **body)[:-1]]
    assert "".join(chunk["text"] for chunk in chunks) == choice["text"]
    assert {
        key: [v for chunk in chunks for v in chunk["logprobs"][key]] for key in choice["logprobs"]
    } == choice["logprobs"]


def test_a_prompt_can_be_scored_without_a_reply(host):
    reply = host.post(COMPLETIONS, prompt=[97, 98], echo=True, logprobs=0, max_tokens=0)
    (choice,) = reply["choices"]
    assert (choice["text"], choice["finish_reason"], reply["usage"]["completion_tokens"]) == (
        "ab",
        "length",
        0,
    )
    assert choice["logprobs"]["token_logprobs"] == [None, -0.5]


@pytest.mark.parametrize("reply", ["", "c"])
def test_a_harness_can_drop_the_last_entry_even_if_the_model_stops(host, reply):
    host.say(reply)
    (choice,) = host.post(COMPLETIONS, prompt="ab", echo=True, logprobs=1, max_tokens=1)["choices"]
    assert (choice["text"], choice["logprobs"]["tokens"]) == (f"ab{reply}", ["a", "b", reply])


def test_a_sentencepiece_vocabulary(shared):
    """Its tokenizer adds a BOS token and a space, which are not echoed. In a reply the space is text."""
    script = Script(shared / "models/vocab/llama-spm.gguf")
    with hosting(script) as host:
        (choice,) = host.post(COMPLETIONS, prompt="Hi there", echo=True, logprobs=0, max_tokens=0)["choices"]
        assert choice["logprobs"]["tokens"] == ["", "Hi", " there"] and choice["logprobs"]["text_offset"] == [
            0,
            0,
            2,
        ]
        assert host.post("/tokenize", content="Hi", add_special=True)["tokens"] == host.job.prompt[:2]
    assert script.permits(script.job(messages=HELLO, regex=" yes please🦊"), "yes please🦊")
    assert not script.permits(script.job(messages=HELLO, regex="yes"), "yes")


def test_models(host):
    (card,) = host.openai.models.list().data
    assert (card.id, card.max_model_len) == ("scripted", 8192)
    assert host.openai.models.retrieve("any/name").id == "any/name"


def test_tokenize_and_detokenize(host):
    text, eos = "é<|im_end|>", host.script.tokenizer.eos
    assert (
        host.post("/tokenize", content=text)
        == host.post("/tokenize", prompt=text)
        == {"tokens": [195, 169, eos]}
    )
    assert host.post("/tokenize", content=text, parse_special=False)["tokens"] == list(text.encode())
    assert host.post("/tokenize", content=["é", 7, "a"])["tokens"] == [195, 169, 7, 97]
    assert host.refusal("/tokenize", content=["a", 10**6])["param"] == "content"
    pieces = host.post("/tokenize", content=text, with_pieces=True)["tokens"]
    assert pieces[1:] == [{"id": 169, "piece": [169]}, {"id": eos, "piece": "<|im_end|>"}]
    assert host.post("/detokenize", tokens=[195, 169, eos]) == {"content": text}
    assert (host.post("/tokenize"), host.post("/detokenize")) == ({"tokens": []}, {"content": ""})


def test_apply_template_gives_the_prompt_of_a_chat(host):
    host.post(CHAT, messages=HELLO, tools=[WEATHER])
    assert host.post("/apply-template", messages=HELLO, tools=[WEATHER]) == {"prompt": host.prompt}


def test_props(host):
    props = host.http.get("/props").json()
    assert (props["default_generation_settings"]["n_ctx"], props["total_slots"]) == (8192, 32)
    assert props["chat_template"] == host.script.service.settings.chat_template
    assert (props["eos_token"], props["tool_call_form"], props["modalities"]["vision"]) == (
        "<|im_end|>",
        "xml",
        False,
    )
