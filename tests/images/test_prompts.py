"""Images' places in each family's prompt."""

import json

import gguf
import pytest

from samebit.server.chat.errors import RequestError
from tests.chat.conversations import own_template
from tests.files.rewriting import contents, save
from tests.images.drawing import chat_part, pattern
from tests.images.seeing import SeeingScript

MARKS = [
    "<start_of_image>",
    "<end_of_image>",
    "<image>",
    "<fake_token_around_image>",
    "<global-img>",
    "<row_1_col_1>",
    "<row_1_col_2>",
    "<row_2_col_1>",
    "<row_2_col_2>",
]
CALL = {"id": "c", "type": "function", "function": {"name": "look", "arguments": "{}"}}


@pytest.fixture(scope="module")
def model(pair, tmp_path_factory):
    """With every family's marks."""
    metadata, tensors = contents(pair[0])
    tokens, kinds = metadata["tokenizer.ggml.tokens"], metadata["tokenizer.ggml.token_type"].tolist()
    for token, mark in enumerate(MARKS, 300):
        tokens[token], kinds[token] = mark, int(gguf.TokenType.CONTROL)
    path = tmp_path_factory.mktemp("marks") / "marks.gguf"
    return save(path, metadata | {"tokenizer.ggml.token_type": kinds}, tensors)


def with_parts(written):
    return (
        "{% for m in messages %}{{ m.role }}:{% if m.content is string %}{{ m.content }}{% else %}"
        f"{{% for p in m.content %}}{{{{ p.text if p.type == 'text' else '{written}' }}}}{{% endfor %}}"
        "{% endif %};{% endfor %}"
    )


STRINGS_ONLY = "{% for m in messages %}{{ m.role + ':' + m.content }};{% endfor %}"
EDGE = "<fake_token_around_image>"


def user(*parts):
    return {"role": "user", "content": list(parts)}


@pytest.mark.parametrize("takes_parts", [True, False])
@pytest.mark.parametrize(
    ("kind", "written", "expanded"),
    [
        (
            "qwen3vl_merger",
            "<|vision_start|><|image_pad|><|vision_end|>",
            "<|vision_start|>[6x12]<|vision_end|>",
        ),
        ("gemma4v", "<|image|>", "<|image>[11x23]<image|>"),
        ("gemma3", "<start_of_image>", "\n\n<start_of_image>[16x16]<end_of_image>\n\n"),
        (
            "idefics3",
            "<image>",
            f"{EDGE}<row_1_col_1>[8x8]{EDGE}<row_1_col_2>[8x8]\n\n{EDGE}<global-img>[8x8]{EDGE}",
        ),
    ],
)
def test_each_family_with_any_template_and_text_that_spells_its_tokens(
    model, kind, written, expanded, takes_parts
):
    template = with_parts(written) if takes_parts else STRINGS_ONLY
    script = SeeingScript(model, kind, chat_template=template, image_max_tokens=300)
    job = script.job(messages=[user(written, chat_part(pattern(384, 192)), "?")])
    assert script.shown(job) == f"user:{written}{expanded}?;"
    assert job.prompt[: 5 + len(written)] == list(f"user:{written}".encode())  # a token for each byte


def test_a_template_that_takes_only_parts_loses_no_text(model):
    """As SmolVLM's first one, which its GGUF files keep."""
    template = with_parts("<image>").replace("m.content is string", "false")
    script = SeeingScript(
        model, "idefics3", chat_template=template.replace("p.type == 'text'", "p.type != 'image'")
    )
    turns = [user(chat_part(pattern(8, 8), detail="low")), {"role": "assistant", "content": "Dots."}]
    assert script.shown(script.job(messages=[*turns, user("Sure?")])).endswith(";assistant:Dots.;user:Sure?;")


def test_a_template_that_loses_an_image_is_named(model):
    template = with_parts("<image>").replace("in messages", "in messages[-1:]")
    with pytest.raises(RequestError, match="template wrote 0 places"):
        SeeingScript(model, "idefics3", chat_template=template).job(
            messages=[user(chat_part(pattern(8, 8), detail="low")), user("Well?")]
        )


@pytest.mark.parametrize(
    ("kind", "usual", "low"),
    [("qwen3vl_merger", 475, 54), ("gemma4v", 266, 63), ("gemma3", 256, 256), ("idefics3", 832, 64)],
)
def test_budgets(model, kind, usual, low):
    def tokens(detail=None, **settings):
        job = SeeingScript(model, kind, **settings).job(messages=[user(chat_part(image, detail=detail))])
        return sum(image.end - image.start for image in job.images)

    image = pattern(800, 600)
    assert (tokens(), tokens("high"), tokens("LOW")) == (usual, usual, low)
    assert low <= tokens(image_max_tokens=260) <= 260
    assert low <= tokens(context=600) <= 300


def test_qwens_least_tokens(model):
    script = SeeingScript(model, image_min_tokens=1024)
    assert "[32x32]" in script.shown(script.job(messages=[user(chat_part(pattern(64, 64)))]))


AGENT = [
    user("Look."),
    {"role": "assistant", "tool_calls": [CALL, CALL | {"id": "d"}]},
    {"role": "tool", "tool_call_id": "c", "content": ["One:", chat_part(pattern(256, 256), detail="low")]},
    {"role": "tool", "tool_call_id": "d", "content": [chat_part(pattern(512, 128), detail="low")]},
]


def test_qwens_own_template_shows_a_tools_image_in_its_result(model, shared):
    script = SeeingScript(model, chat_template=(shared / "models/templates/Qwen3.5-4B.jinja").read_text())
    shown = script.shown(script.job(messages=AGENT, chat_template_kwargs={"add_vision_id": True}))
    assert "<tool_response>\nOne:Picture 1: <|vision_start|>[8x8]<|vision_end|>\n</tool_response>" in shown
    assert "<tool_response>\nPicture 2: <|vision_start|>[4x16]<|vision_end|>\n</tool_response>" in shown


def test_an_image_that_a_template_would_drop_from_a_result_follows_in_a_users_turn(model):
    parts = "{% for p in turn.content if turn.role == 'user' %}{{ p.text or '<|image|>' }}{% endfor %}"
    content = f"{{% if turn.content is string %}}{{{{ turn.content }}}}{{% else %}}{parts}{{% endif %}}"
    template = own_template("xml").replace("{{- turn.content }}", content)
    script = SeeingScript(model, "gemma4v", chat_template=template)
    results, _, rest = script.shown(script.job(messages=AGENT)).rpartition("user\n")
    assert results.count("[The image is in the next message.]") == 2
    assert rest.startswith("<|image>[8x8]<image|><|image>[4x16]<image|>")


def test_gemmas_own_template_loses_no_image_of_a_tool(model, shared):
    template = (shared / "models/templates/google-gemma-4-31B-it.jinja").read_text()
    script = SeeingScript(model, "gemma4v", chat_template=template)
    shown = script.shown(script.job(messages=AGENT))
    assert shown.index("<|image>[8x8]<image|>") < shown.index("<|image>[4x16]<image|>")


def test_checkpoints_stand_where_they_would_for_text(model):
    script = SeeingScript(model)
    job = script.job(
        messages=[{"role": "system", "content": "Rules. " * 5}, user(chat_part(pattern(8, 8)), "?")]
    )
    before_user, before_reply = job.checkpoints
    assert script.text(job.prompt[:before_user]).endswith("<|im_start|>user\n")
    assert script.text(job.prompt[before_reply:]) == "<|im_start|>assistant\n"


@pytest.mark.parametrize(("name", "kind"), [("vision", "qwen3vl_merger"), ("vision-gemma4", "gemma4v")])
def test_the_oracles_prompts(shared, name, kind):
    folder = shared / "models/oracle"
    oracle = json.loads((folder / f"{name}.json").read_text())
    script = SeeingScript(folder / oracle["model"], kind)
    for case in oracle["cases"]:
        for message in case["messages"]:
            for part in message["content"] if isinstance(message["content"], list) else ():
                if "image_url" in part:
                    part |= chat_part((folder / part["image_url"]["url"]).read_bytes())
        assert script.job(messages=case["messages"]).prompt == case["prompt"]
