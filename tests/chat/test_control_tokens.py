"""Control tokens that end a reply, through the routes."""

import pytest

from tests.api.hosting import CHAT, COMPLETIONS, MESSAGES, hosting
from tests.chat.conversations import HELLO, own_template
from tests.chat.scripted import Script
from tests.chat.test_thinking import ALWAYS_THINKS
from tests.files.rewriting import contents, save

MARKS = ("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|fim_pad|>", "<|repo_name|>", "<|file_sep|>")


@pytest.fixture(scope="module")
def host(generated, tmp_path_factory):
    metadata, tensors = contents(generated("tiny"))
    metadata["tokenizer.ggml.tokens"][300 : 300 + len(MARKS)] = MARKS
    path = save(tmp_path_factory.mktemp("marks") / "marks.gguf", metadata, tensors)
    with hosting(Script(path, chat_template=ALWAYS_THINKS + own_template("xml"))) as host:
        yield host


@pytest.mark.parametrize("mark", MARKS[3:])
def test_filling_in_ends_where_the_model_leaves_the_file(host, mark):
    tokenizer = host.script.tokenizer
    host.say(tokenizer.encode(f"a + b{mark}", special=True))
    (choice,) = host.post(COMPLETIONS, prompt="<|fim_prefix|>x = <|fim_suffix|>\n<|fim_middle|>")["choices"]
    assert (choice["text"], choice["finish_reason"]) == ("a + b", "stop")
    assert host.job.prompt[0] == tokenizer.fim.prefix and tokenizer.token_id(mark) in host.job.stop_tokens


@pytest.mark.parametrize(
    "fields, text",
    [
        ({"stop": "<|im_start|>"}, "a"),
        ({"stop": ["<|im_start|>user"]}, "ab\n"),
        ({"stop": ["\n<|im_start|>", "x"]}, "ab"),
        ({"stop": ["<|fim_prefix|>", "<|im"]}, "ab\nuser"),
        ({"stop": "<|endoftext|>", "ignore_eos": True}, "ab\nuser"),
    ],
)
def test_a_control_token_in_stop_ends_the_reply(host, fields, text):
    reply = "a<|im_start|>b\n<|im_start|>user" + "<|endoftext|>more" * ("ignore_eos" in fields)
    host.say(reply, reply)
    body = {"prompt": "p", "max_tokens": 50, "logprobs": 0, **fields}
    (choice,) = host.post(COMPLETIONS, **body)["choices"]
    assert (choice["text"], choice["finish_reason"]) == (text, "stop")
    assert "".join(choice["logprobs"]["tokens"]) == text
    assert "".join(chunk["choices"][0]["text"] for chunk in host.stream(COMPLETIONS, **body)[:-1]) == text


def test_a_control_token_in_stop_ends_the_answer_and_not_the_thought(host):
    host.say("a<|im_start|>b</think>c<|im_start|>d", "c<|im_start|>d")
    message = host.post(CHAT, messages=HELLO, stop="<|im_start|>")["choices"][0]["message"]
    assert (message["reasoning_content"], message["content"]) == ("ab", "c")
    # This dialect has thinking off, which the template refuses.
    reply = host.post(MESSAGES, messages=HELLO[1:], max_tokens=9, stop_sequences=["<|im_start|>"])
    assert (reply["content"][0]["text"], reply["stop_sequence"]) == ("c", "<|im_start|>")
