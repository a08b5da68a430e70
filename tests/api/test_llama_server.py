"""llama-server's extensions to OpenAI's routes, and where samebit-llama-server answers as it does."""

import pytest

from samebit.engine.protocol import Output, Token
from tests.api.hosting import CHAT, COMPLETIONS, MESSAGES, RESPONSES, hosting
from tests.chat.conversations import HELLO, msg
from tests.chat.scripted import Script

BODIES = [(CHAT, {"messages": HELLO, "reasoning_effort": "none"}), (COMPLETIONS, {"prompt": "0123456789"})]
LONG = "abcdefghijklmnopqrstuvwxyz"


@pytest.fixture(scope="module")
def hosted_llama(generated):
    with hosting(Script(generated("tiny"), context=512, llama_mode=True)) as host:
        yield host


@pytest.fixture
def llama(hosted_llama):
    hosted_llama.script.reset()
    return hosted_llama


@pytest.mark.parametrize("path, body", BODIES)
@pytest.mark.parametrize(
    "limits, length",
    [
        ({"max_tokens": -1}, 27),
        ({"max_completion_tokens": -1}, 27),
        ({"n_predict": -1}, 27),
        ({"n_predict": -2, "max_tokens": 3}, 27),
        ({"n_predict": 2}, 2),
        ({"n_predict": 2, "max_tokens": 5}, 2),
        ({"n_predict": None, "max_tokens": 5}, 5),
        ({"n_predict": 0}, 0),
    ],
)
def test_n_predict_and_minus_one(host, path, body, limits, length):
    host.say(LONG, LONG)
    assert host.post(path, **body, **limits)["usage"]["completion_tokens"] == length
    assert host.stream(path, **body, **limits)[-2]["timings"]["predicted_n"] == length


@pytest.mark.parametrize("path, body", BODIES)
def test_minus_one_takes_the_servers_limit(generated, path, body):
    with hosting(Script(generated("tiny"), max_tokens=3)) as host:
        assert host.post(path, **body, max_tokens=-1)["usage"]["completion_tokens"] == 3


def test_minus_one_sets_no_limit_in_the_other_dialects_either(llama):
    llama.say(LONG, LONG * 30, LONG)
    ends = [llama.post(MESSAGES, messages=HELLO, max_tokens=-1)["stop_reason"] for _ in range(2)]
    assert ends == ["end_turn", "model_context_window_exceeded"]
    assert llama.post(RESPONSES, input="Hi", max_output_tokens=-1)["usage"]["output_tokens"] == 27
    assert llama.refusal(RESPONSES, input="Hi", max_output_tokens=0)["param"] == "max_output_tokens"


def test_only_the_llama_lets_a_completion_run_past_16_tokens_unasked(host, llama):
    for server, length in ((host, 16), (llama, 27)):
        server.say(LONG)
        assert server.post(COMPLETIONS, prompt="a")["usage"]["completion_tokens"] == length


@pytest.mark.parametrize("path, body", BODIES)
def test_progress_rises_to_the_whole_prompt_through_a_pre_emption(host, path, body):
    again = [Output(0, computed=900)] * 2
    first = [Output(0, cached=2, computed=3), Output(0, computed=2)]
    host.say(*[[*first, *again, Output(0, [Token(97, -1, 1)], computed=1, finish="length")]] * 2)
    *chunks, _ = host.stream(path, **body, return_progress=True)
    reports = [chunk["prompt_progress"] for chunk in chunks if "prompt_progress" in chunk]
    total = len(host.job.prompt)
    assert [report["processed"] for report in reports] == [2, 5, 7, total - 1, total]
    assert {(report["total"], report["cache"]) for report in reports} == {(total, 2)}
    assert all(len(chunk["choices"]) == 1 for chunk in chunks)
    assert not any("prompt_progress" in chunk for chunk in host.stream(path, **body)[:-1])


def test_the_sdk_reads_a_stream_with_progress_and_timings_on_each_token(llama):
    extra = {"return_progress": True, "timings_per_token": True}
    with llama.openai.chat.completions.stream(model="m", messages=HELLO, extra_body=extra) as stream:
        chunks = [event.chunk for event in stream if event.type == "chunk"]
        message = stream.get_final_completion().choices[0].message
    assert (message.role, message.content) == ("assistant", "Hello.")
    assert chunks[0].choices[0].delta.content is None
    assert all(chunk.timings["predicted_n"] for chunk in chunks if chunk.choices[0].delta.content)


def test_llama_mode_continues_a_final_assistant_message(host, llama):
    body = {"messages": [*HELLO, msg("assistant", "Wel")]}
    llama.post(CHAT, **body)
    assert llama.prompt.endswith("assistant\nWel")
    assert llama.post("/apply-template", **body)["prompt"] == llama.prompt
    assert llama.post(f"{CHAT}/input_tokens", **body)["input_tokens"] == len(llama.job.prompt)
    llama.post(CHAT, **body, continue_final_message=False)
    host.post(CHAT, **body)
    assert "Wel<|im_end|>" in llama.prompt and "Wel<|im_end|>" in host.prompt


def test_an_ending_that_llama_server_refuses_is_answered_as_by_serve(host, llama):
    messages = [*HELLO, msg("assistant", "a"), msg("assistant", "b")]
    both = {"continue_final_message": True, "add_generation_prompt": True}
    for each in (host, llama):
        each.post(CHAT, messages=messages)
        assert "b<|im_end|>\n<|im_start|>assistant\n" in each.prompt
        each.post(CHAT, messages=messages[:-1], **both)
        assert each.prompt.endswith("\na")


def test_without_prefill_a_final_assistant_message_is_a_finished_turn(generated):
    body = {"messages": [*HELLO, msg("assistant", "Wel")], "max_tokens": 9}
    with hosting(Script(generated("tiny"), llama_mode=True, prefill_assistant=False)) as host:
        for path, counting in ((CHAT, "input_tokens"), (MESSAGES, "count_tokens")):
            host.post(path, **body)
            assert "Wel<|im_end|>" in host.prompt
            assert host.post(f"{path}/{counting}", **body)["input_tokens"] == len(host.job.prompt)
        host.post(CHAT, **body, continue_final_message=True)
        assert host.prompt.endswith("Wel")


def test_llama_mode_takes_text_among_token_ids(llama):
    llama.post(COMPLETIONS, prompt=[97, "bc", 100])
    assert llama.prompt == "abcd"


@pytest.mark.parametrize("path", [f"{CHAT}/input_tokens", "/chat/completions/input_tokens"])
def test_a_chat_is_counted_without_being_run(host, path):
    counted = host.post(path, messages=HELLO)
    assert not host.script.jobs
    tokens = host.post(CHAT, messages=HELLO)["usage"]["prompt_tokens"]
    assert counted == {"object": "response.input_tokens", "input_tokens": tokens}


def test_a_models_card_has_llama_servers_sizes(llama):
    (card,) = llama.http.get("/models").json()["data"]
    assert (card["meta"]["n_ctx"], card["meta"]["n_vocab"], card["meta"]["n_embd"]) == (512, 1024, 256)
    assert card["meta"]["n_ctx_train"] > 512 and card["meta"]["n_params"] > 1024 * 256


def test_a_prompt_that_is_too_long_has_each_servers_type_and_both_sizes(host, llama):
    for server, kind, context in (
        (host, "invalid_request_error", 8192),
        (llama, "exceed_context_size_error", 512),
    ):
        error = server.refusal(COMPLETIONS, prompt="x" * 9000)
        assert (error["type"], error["code"]) == (kind, "context_length_exceeded")
        assert (error["n_prompt_tokens"], error["n_ctx"]) == (9000, context)
