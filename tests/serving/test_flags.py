"""Both command lines, as far as the options and settings that they make."""

import shlex
import subprocess
import sys
from argparse import ArgumentTypeError
from dataclasses import replace
from typing import get_args

import pytest
from msgspec.structs import asdict

from samebit.engine.options import DraftMethod, EngineOptions
from samebit.engine.protocol import Sampling
from samebit.kernels.devices import Device
from samebit.kernels.errors import SamebitError
from samebit.kernels.ops import CacheType
from samebit.server.cli import llama_server
from samebit.server.cli.drafts import possible_drafts
from samebit.server.cli.engine_flags import CACHE_TYPES, DEVICES, DRAFT_METHODS, engine_options
from samebit.server.cli.main import build_parser
from samebit.server.cli.sampling_flags import default_sampling
from samebit.server.cli.server_flags import server_settings
from samebit.server.cli.values import origins, size
from tests.files.dflash import write_dflash
from tests.files.rewriting import contents, save


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.delenv("SAMEBIT_API_KEY", raising=False)
    path = tmp_path / "Some-Model-00001-of-00002.gguf"
    path.touch()
    return str(path)


def serve_args(model, flags=""):
    return build_parser(["serve"]).parse_args(["serve", "-m", model, *shlex.split(flags)])


def test_every_engine_option_has_a_flag(model):
    flags = (
        f"--model-draft {model} --device CPU -t 3 --no-graphs -c 99 --parallel 5 --batch-tokens 7 -ctk q8_0 "
        "-ctv Q8_0 --mtp --draft-max 2 --precise --device-memory 8G --cache-memory 1.5gib --cache-tokens 512 "
        f"--cache-disk 1G --copy-max 9 --checkpoints 0 --mmproj {model} --image-max-tokens 9 "
        f"--shard {model}"
    )
    default, changed = engine_options(serve_args(model)), engine_options(serve_args(model, flags))
    assert default == EngineOptions(model=model)
    assert [name for name, value in asdict(changed).items() if value == getattr(default, name)] == [
        "model",
        "mmproj_required",  # see tests/files/test_mmproj.py
        "shares_device",
    ]
    assert (changed.device_memory, changed.cache_memory, changed.draft) == (8 << 30, 3 << 29, "mtp")


def test_the_flags_offer_all_that_the_engine_takes():
    assert [*map(get_args, (Device, CacheType, DraftMethod))] == [DEVICES, CACHE_TYPES, DRAFT_METHODS]


def test_nothing_heavy_is_imported_before_the_engine_is_spawned():
    program = "import sys, samebit.server.cli.llama_server; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert not {"numpy", "fastapi", "gguf", "tokenizers"} & set(loaded.stdout.split())


@pytest.mark.parametrize("text", ["512M", "512mb", "512 MiB", "0.5G", "536870912"])
def test_sizes(text):
    assert size(text) == 512 << 20


@pytest.mark.parametrize("text", ["", "G", "-1G", "0", "8X", "1e9", "9" * 400])
def test_what_is_not_a_size(text):
    with pytest.raises(ArgumentTypeError):
        size(text)


def test_origins_are_written_as_a_browser_sends_them():
    assert origins("HTTPS://App.example:443/chat, http://b:3000/,*") == [
        "https://app.example",
        "http://b:3000",
        "*",
    ]


@pytest.mark.parametrize(
    "flags",
    ["--port 70000", "--temp nan", "--parallel 0", "--device tpu", "--chat-template-kwargs [1]", "--prec"],
)
def test_a_bad_flag_is_one_line_that_names_it(model, flags, capsys):
    with pytest.raises(SystemExit, match="2"):
        serve_args(model, flags)
    (line,) = capsys.readouterr().err.splitlines()
    assert flags.split()[0] in line


def test_the_default_alias_has_no_folders_or_shard_number(model):
    assert server_settings(serve_args(model), True).alias == "Some-Model"
    assert server_settings(serve_args("owner/repo:Q4_K_M"), True).alias == "owner/repo:Q4_K_M"


def test_a_flag_overrides_the_files_sampling_advice_and_bad_advice_is_passed_over(model, caplog):
    advice = {"temp": 0.6000000238, "top_k": 20, "top_p": 0.9, "min_p": 7.0}
    metadata = {f"general.sampling.{key}": value for key, value in advice.items()}
    assert default_sampling(serve_args(model, "--top-p 1"), metadata) == Sampling(temperature=0.6, top_k=20)
    assert "general.sampling.min_p" in caplog.text


def test_keys_come_from_flags_a_file_or_the_environment(model, tmp_path, monkeypatch):
    def keys(flags):
        return server_settings(serve_args(model, flags), True).access.api_keys

    (tmp_path / "keys").write_bytes(b"\xef\xbb\xbfc\r\n\r\n d \r\n")
    monkeypatch.setenv("SAMEBIT_API_KEY", "e")
    assert keys("") == ("e",)
    assert keys(f"--api-key a,b --api-key-file {tmp_path}/keys") == ("a", "b", "c", "d")
    with pytest.raises(SamebitError, match="empty"):
        keys("--api-key ''")


def test_comments_in_a_key_file_are_no_keys(model, tmp_path):
    def keys(text, flags=""):
        (tmp_path / "keys").write_text(text)
        args = serve_args(model, f"--api-key-file {tmp_path}/keys {flags}")
        return server_settings(args, True).access.api_keys

    text = "# team keys\r\n#sk-old\n  # sk-older\nsk-four # alice\nsk#five\t#bob\n"
    assert keys(text) == ("sk-four", "sk#five")
    for flags in ("", "--api-key other"):
        with pytest.raises(SamebitError, match="keys holds no key"):
            keys("# team keys\n#sk-old\n\n", flags)


@pytest.mark.parametrize("command", ["serve", "verify"])
@pytest.mark.parametrize("flag", ["-hf", "--hf-repo"])
def test_hf_is_the_same_as_m(command, flag):
    parse = build_parser([command]).parse_args
    assert parse([command, flag, "owner/repo:Q8_0"]) == parse([command, "-m", "owner/repo:Q8_0"])


def llama(model, flags):
    args, overrides = llama_server.parse(["-m", model, *shlex.split(flags)])
    settings = replace(server_settings(args, True), sampling=default_sampling(args, {}))
    return engine_options(args), settings, overrides


def test_what_lemonade_passes_is_understood_without_a_warning(model, caplog):
    options, settings, overrides = llama(
        model,
        "--ctx-size 4096 --port 8001 --jinja --metrics --temp 1.0 --top-p 0.95 --top-k 20 --min-p 0.00 "
        """--repeat-penalty 1.0 --chat-template-kwargs '{"preserve_thinking":true}' --spec-type draft-mtp """
        "--precise --presence-penalty -0.5 --parallel 1 -ngl 99 --no-ui --reasoning-format auto --embeddings",
    )
    assert options == EngineOptions(model=model, context=4096, draft="mtp", precise=True)
    assert settings.sampling == Sampling(temperature=1.0, top_p=0.95, top_k=20, presence_penalty=-0.5)
    assert settings.template_kwargs == {"enable_thinking": True, "preserve_thinking": True}
    assert overrides == {"llama_mode": True}
    assert not caplog.records


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("-np 4 -t -1 -c 0 -n -1 -s -1", {"parallel": 4}),
        ("--ctx_size=77 --threads 2", {"context": 77, "threads": 2}),
        ("--device ROCm0", {"device": "rocm"}),
        ("-dev none", {"device": "cpu"}),
        ("--device Vulkan0", {}),
        ("-ngl 0", {"device": "cpu"}),
        ("-ctk q4_0 --cache-type-v bf16", {"key_type": "q8_0"}),
        ("--draft none --spec-type draft-mtp", {"draft": "none"}),
        ("--spec-type draft-mtp --draft auto", {}),
        ("--spec-type ngram-mod --spec-draft-n-max 5", {"draft": "ngram", "draft_max": 5}),
        ("--draft 4", {"draft_max": 4}),
        ("-hf owner/repo:Q8_0", {}),
        ("--threads -2 --n_predict -2 --draft-n 3", {"draft_max": 3}),
        ("--spec-type draft-mtp --spec-type ngram-mod", {"draft": "mtp"}),
        ("--spec-type ngram-mod,draft-mtp", {"draft": "mtp"}),
        ("--spec-type draft-dflash2 --spec-type ngram-mod", {"draft": "dflash"}),
        ("--spec-type draft-mtp --copy-max 0", {"draft": "mtp", "copy_max": 0}),
    ],
)
def test_llama_servers_spellings_and_values(model, flags, expected):
    assert llama(model, flags)[0] == EngineOptions(model=model, **expected)


def test_unknown_flags_are_named_in_warnings_and_their_values_are_not(model, caplog):
    flags = "-tb 8 --hf-token secret --rope-freq-scale -1 --mlock -cram 0 --pair a b --ctx-size 64"
    assert llama(model, flags)[0] == EngineOptions(model=model, context=64)
    for flag in ("-tb", "--hf-token", "--rope-freq-scale", "--mlock", "-cram", "--pair"):
        assert flag in caplog.text
    assert "secret" not in caplog.text


def test_llama_servers_template_flags_and_key_variable(model, monkeypatch):
    monkeypatch.setenv("LLAMA_API_KEY", "theirs")
    _, settings, overrides = llama(model, "--reasoning off --chat-template '{{ messages }}' --pooling cls")
    assert (settings.template_kwargs, settings.pooling) == ({"enable_thinking": False}, "first")
    assert (overrides["chat_template"], settings.access.api_keys) == ("{{ messages }}", ("theirs",))
    monkeypatch.setenv("SAMEBIT_API_KEY", "ours")
    assert llama(model, "")[1].access.api_keys == ("theirs", "ours")


@pytest.mark.parametrize("flag", ["--reasoning", "-rea", "--reasoning="])
@pytest.mark.parametrize(
    ("values", "thinks"), [("on enabled true 1 auto -1 ON", True), ("off disabled false 0 False", False)]
)
def test_every_spelling_of_reasoning(model, flag, values, thinks, caplog):
    for value in values.split():
        settings = llama(model, f"{flag} {value}".replace("= ", "="))[1]
        assert settings.template_kwargs == {"enable_thinking": thinks}
    assert not caplog.records
    llama(model, "--reasoning maybe")
    assert "--reasoning maybe" in caplog.text


def test_an_embedding_for_each_token_is_not_dropped_in_silence(model, caplog):
    assert llama(model, "--pooling none")[1].pooling is None and "--pooling none" in caplog.text


def test_the_flags_that_set_template_variables_add_up(model):
    def variables(flags):
        return llama(model, flags)[1].template_kwargs

    both = variables(
        """--chat-template-kwargs '{"a":1}' --chat-template-kwargs '{"enable_thinking":false}'"""
    )
    assert both == {"a": 1, "enable_thinking": False}
    assert variables("--reasoning-effort low")["reasoning_effort"] == "low"
    assert "reasoning_effort" not in variables("--reasoning-effort low --reasoning-effort default")
    assert variables("--reasoning-preserve")["preserve_thinking"] is True
    dropped = variables("""--chat-template-kwargs '{"preserve_thinking":true}' --no-reasoning-preserve""")
    assert (dropped["preserve_thinking"], dropped["clear_thinking"]) == (False, True)
    with pytest.raises(SystemExit, match="2"):
        variables("--chat-template-kwargs [1]")


@pytest.mark.parametrize(
    ("flags", "name", "expected"),
    [
        ("-hfr o/r:Q8_0", "model", "o/r:Q8_0"),
        ("-hff m-Q4_0.gguf -hf o/r:Q8_0", "model", "o/r:m-Q4_0.gguf"),
        ("-m m -hfd o/head", "model_draft", "o/head"),
        ("-m m -a first,second", "alias", "first"),
        ("-m m --host 127.0.0.1,::1", "host", "127.0.0.1"),
        ("-m m --api-key -dashed", "api_key", ["-dashed"]),
        ("-m m --cors-origins localhost", "allow_origin", []),
        ("-m m --cors-origins http://a,http://b", "allow_origin", ["http://a", "http://b"]),
        ("-m m --cors-origins https://a.example:8443,*", "allow_host", ["a.example"]),
        ("-m m --temperature -1", "temperature", 0),
        ("-m m --predict 7", "max_tokens", 7),
    ],
)
def test_llama_servers_other_forms(flags, name, expected):
    assert getattr(llama_server.parse(flags.split())[0], name) == expected


def test_llama_servers_variables_apply_unless_a_flag_overrides_them(model, tmp_path, monkeypatch, caplog):
    (tmp_path / "keys").write_text("secret\n")
    variables = (
        f"MODEL=other.gguf CTX_SIZE=77 N_PARALLEL=4 DEVICE=none REASONING=off THINK_BUDGET=9 TOP_K=5 "
        f"API_KEY_FILE={tmp_path}/keys JINJA=1 ALIAS= NO_REASONING_PRESERVE=1 SSL_KEY_FILE=hidden"
    )
    for name, value in (each.split("=") for each in variables.split()):
        monkeypatch.setenv(f"LLAMA_ARG_{name}", value)
    options, settings, _ = llama(model, "")
    assert options == EngineOptions(model=model, context=77, parallel=4, device="cpu")
    assert (settings.access.api_keys, settings.thinking_budget, settings.sampling.top_k) == (
        ("secret",),
        9,
        5,
    )
    assert (
        settings.template_kwargs["enable_thinking"] is settings.template_kwargs["preserve_thinking"] is False
    )
    assert caplog.messages == ["ignoring LLAMA_ARG_SSL_KEY_FILE, which samebit does not have"]

    options, settings, _ = llama(model, "-c 0 -np 1 -rea on")
    assert options == EngineOptions(model=model, device="cpu") and settings.template_kwargs["enable_thinking"]
    assert llama_server.parse([])[0].model == "other.gguf"
    assert llama_server.parse(["-hf", "owner/repo"])[0].model == "owner/repo"


def test_drafts_that_cannot_be_had_do_not_fail_lemonades_start(generated, tmp_path, caplog):
    def adapted(model, flags):
        return possible_drafts(llama(str(model), flags)[0])

    with_head, plain = generated("tiny", draftable=True), tmp_path / "plain.gguf"
    metadata, tensors = contents(with_head)
    save(plain, metadata, {name: tensor for name, tensor in tensors.items() if "nextn" not in name})
    assert adapted(with_head, "--spec-type draft-mtp").draft == "mtp"
    assert adapted(plain, f"--spec-type draft-mtp -md {with_head}").draft == "mtp"
    assert not caplog.records
    options = adapted(plain, f"--spec-type draft-mtp -md {plain} --draft-max 16")
    assert options == EngineOptions(model=str(plain), draft_max=16)
    assert len(caplog.records) == 2
    drafter = write_dflash(tmp_path / "dflash-tiny.gguf", plain, second=True)
    options = adapted(plain, f"--spec-type draft-dflash --model-draft {drafter}")
    assert (options.draft, options.draft_model, len(caplog.records)) == ("dflash", str(drafter), 2)
    assert adapted(plain, "--spec-type draft-dflash").draft == "auto" and len(caplog.records) == 3


@pytest.mark.parametrize(
    ("flags", "variables", "prefills"),
    [
        ("", {}, True),
        ("--no-prefill-assistant", {}, False),
        ("--no-prefill-assistant --prefill-assistant", {}, True),
        ("", {"PREFILL_ASSISTANT": "false"}, False),
        ("", {"NO_PREFILL_ASSISTANT": "1"}, False),
        ("--prefill-assistant", {"NO_PREFILL_ASSISTANT": "1"}, True),
    ],
)
def test_prefill_can_be_turned_off(model, monkeypatch, caplog, flags, variables, prefills):
    for name, value in variables.items():
        monkeypatch.setenv(f"LLAMA_ARG_{name}", value)
    assert llama(model, flags)[2].get("prefill_assistant", True) == prefills
    assert "ignoring" not in caplog.text
