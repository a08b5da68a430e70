"""--config, and the models that each command line offers."""

import shlex
import shutil
from argparse import ArgumentParser
from functools import partial

import pytest
from huggingface_hub import constants

from samebit.kernels.errors import SamebitError
from samebit.server.cli import llama_server, serve
from samebit.server.cli.config_file import read_config
from samebit.server.cli.main import main
from samebit.server.cli.offers import Offers
from samebit.server.cli.server_flags import SERVER_WIDE, server_settings
from samebit.server.serving.catalogue import find_name
from tests.files.dflash import write_dflash
from tests.files.test_local import lay

CLEAN = """\
port = 9000
ctx-size = 4096

[models."qwen3.5"]
model = "files/a.gguf"
ctx-size = 8192
mtp = true
temp = 0.5
aliases = ["gpt-4", "coder"]
load-on-startup = true
chat-template-kwargs = { enable_thinking = false }
"""
FORMS = {
    "CRLF and a BOM": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "no last newline": CLEAN.rstrip(),
    "underscores and capitals": CLEAN.replace("ctx-size", "CTX_SIZE").replace("models.", "Models."),
    "flags as typed": CLEAN.replace("ctx-size", '"--ctx-size"', 1).replace("\nctx-size", "\nc"),
    "values as text": CLEAN.replace("8192", '"8192"').replace("true", '"True"').replace("4096", "4096.0"),
    "a bare table": CLEAN.replace("models.", ""),
    "an unquoted dot": CLEAN.replace('"qwen3.5"', "qwen3.5"),
    "an array of tables": CLEAN.replace('[models."qwen3.5"]', '[[models]]\nname = "qwen3.5"'),
    "a table of defaults": '["*"]\n' + CLEAN,
    "a path": CLEAN.replace("model =", "path ="),
    "aliases with commas": CLEAN.replace('aliases = ["gpt-4", "coder"]', 'alias = "gpt-4, coder"'),
    "JSON as text": CLEAN.replace("{ enable_thinking = false }", """'{"enable_thinking": false}'"""),
    "unknown keys": "version = 1\n" + CLEAN + 'n-gpu-layers = 99\nnotes = { by = "me" }',
}


@pytest.fixture
def read(tmp_path):
    def read(text, flags=""):
        parser = ArgumentParser(exit_on_error=False)
        serve.add_arguments(parser)
        (tmp_path / "config.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        argv = ["--config", str(tmp_path / "config.toml"), *shlex.split(flags)]
        args = parser.parse_args(argv)
        args.argv = argv
        return read_config(args, parser)

    return read


def test_a_models_keys_override_the_command_line_which_overrides_the_top(read, tmp_path):
    args, (model,) = read(CLEAN)
    assert (args.port, args.ctx_size, args.draft, args.model) == (9000, 4096, "auto", None)
    assert (model.name, model.aliases, model.load_on_startup) == ("qwen3.5", ("gpt-4", "coder"), True)
    assert (model.args.model, model.args.draft) == (str(tmp_path / "files/a.gguf"), "mtp")
    assert (model.args.temperature, model.args.chat_template_kwargs) == (0.5, {"enable_thinking": False})
    args, (model,) = read(CLEAN + "precise = false", "--port 8080 -c 64 --top-k 3 --precise")
    assert (args.port, args.ctx_size, args.precise) == (8080, 64, True)
    assert (model.args.ctx_size, model.args.top_k, model.args.precise) == (8192, 3, False)
    assert set(vars(args)) > SERVER_WIDE


@pytest.mark.parametrize("form", FORMS)
def test_a_file_as_people_write_it_reads_as_a_clean_one(read, form):
    assert read(FORMS[form]) == read(CLEAN)


def test_a_misspelt_key_is_named_with_its_likely_meaning(read, caplog):
    read("[models.a]\nctx-sise = 3")
    assert "model 'a': ignoring the unknown key 'ctx-sise'; did you mean ctx-size?" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[a]\nmodel = a.gguf", r"not valid TOML.*line 2.*needs quotes"),
        ("port = 1".encode("utf-16"), "not UTF-8"),
        ("a = " + "[" * 9999, "not valid TOML"),
        ("[a]\nctx-size = -1", r"model 'a': ctx-size: '-1' is not a whole number"),
        ("[a]\ndevice = 'tpu'", "device: invalid choice"),
        ("[a]\ntemp = [1]", "temp takes one value"),
        ("[a]\nmtp = 'perhaps'", "mtp is true or false"),
        ("[a]\napi-key = 'k'", "for the whole server"),
        ("model = 'a.gguf'", "for one model"),
        ("[a]\nc = 1\nctx_size = 2", "c and ctx_size set the same thing"),
        ("[a]\n[models.a]", "two models are named 'a'"),
        ('["a\\nb"]', "cannot be a model's name"),
        ("[[models]]\nc = 1", "needs a name"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_fault_is_one_line_that_says_where_and_why(read, text, message):
    with pytest.raises(SamebitError, match=f"config.toml.*{message}"):
        read(text)


@pytest.fixture
def offers(read, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    lay(tmp_path / "hub/models--maker--repo/snapshots/abc", "M-Q4_K_M.gguf", "M-Q8_0.gguf")
    lay(
        tmp_path,
        "files/a.gguf",
        "files/b.gguf",
        "files/mtp-b.gguf",
        "files/caf\udce9.gguf",
        "files/a\nb.gguf",
    )

    def offers(text="", flags=""):
        found = Offers(*read(text, flags), partial(server_settings, loopback=True)).scan()
        return {offer.name: offer for offer in found}

    return offers


def test_the_downloads_are_served_unless_a_folder_or_tables_say_what_is(offers, tmp_path):
    downloads = ["maker/repo:Q4_K_M", "maker/repo:Q8_0"]
    assert list(offers()) == list(offers("ctx-size = 9")) == downloads
    assert list(offers("models-dir = 'files'")) == ["a", "b"]
    assert list(offers(flags=f"--models-dir {tmp_path}/files --with-downloads")) == [*downloads, "a", "b"]
    assert list(offers(CLEAN)) == ["qwen3.5"]
    with pytest.raises(SamebitError, match="cannot read the folder of models"):
        offers("models-dir = 'absent'")
    with pytest.raises(SamebitError, match="'a' names both"):
        offers("[a]\n[b]\nalias = 'a'")


def test_a_table_finds_its_model_by_path_or_by_name_with_its_head(offers, tmp_path, caplog):
    tables = "[a]\nseed = 5\n[x]\nmodel = 'maker/repo'\n[y]\nmodel = 'files/b.gguf'\n[z]\nmodel = 'gone.gguf'"
    found = offers(f"models-dir = 'files'\n{tables}")
    assert (found["a"].path.name, found["a"].settings.seed, found["b"].settings.seed) == ("a.gguf", 5, None)
    assert (found["x"].path.name, found["z"].path) == ("M-Q4_K_M.gguf", None)
    assert found["y"].size == found["b"].size == 2 * found["a"].size
    assert "gone.gguf is not on this machine" in caplog.text
    with pytest.raises(SamebitError, match="model not found"):
        found["z"].open()


def test_a_models_own_head_comes_before_a_dflash_file_that_was_not_asked_for(offers, generated, tmp_path):
    model = shutil.copy(generated("tiny", True), tmp_path / "files/tiny.gguf")
    drafter = write_dflash(tmp_path / "files/tiny-DFlash2.gguf", model, second=True)
    found = offers("models-dir = 'files'\n[asked]\nmodel = 'tiny'\ndraft = 'dflash'")
    assert [found[name].open()[1].draft_model for name in ("asked", "tiny")] == [str(drafter), None]


def test_a_name_may_be_spelt_loosely_unless_that_is_ambiguous(offers):
    found = offers("with-downloads = true\n[ab]\n[AB]\n[Cd]\nalias = 'other'").values()
    names = ("AB", "Ab", "cd.gguf", "OTHER", "maker/repo", "maker/repo:q8_0", "c")
    expected = ["AB", None, "Cd", "Cd", "maker/repo:Q4_K_M", "maker/repo:Q8_0", None]
    assert [find_name(name, found) for name in names] == expected


@pytest.mark.parametrize("flags", ["-m a --models-dir b", "-m a --config b", "--alias a", "--model-draft a"])
def test_a_flag_of_the_other_mode_is_refused(flags, capsys, monkeypatch):
    monkeypatch.setattr(serve, "prepare_process", lambda: None)
    assert main(["serve", *flags.split()]) == 1
    assert flags.split()[-2] in capsys.readouterr().err


def test_the_stand_in_takes_llama_servers_flags_and_variables(monkeypatch, caplog):
    monkeypatch.setenv("LLAMA_ARG_MODELS_MAX", "2")
    args, _ = llama_server.parse(["--models-dir", "d", "--sleep-idle-seconds", "-1", "--no-models-autoload"])
    settings = server_settings(args, True)
    assert (args.model, settings.models_max, settings.sleep_idle, settings.autoload) == (None, 2, None, False)
    assert not caplog.records


@pytest.mark.parametrize(
    ("draft", "of_a", "of_b"),
    [
        ("auto", "a-DFlash", "mtp-b"),
        ("mtp", None, "mtp-b"),
        ("dflash", "a-DFlash", "dflash-b"),
        ("none", None, None),
    ],
)
def test_the_drafter_beside_a_model_follows_the_method(offers, tmp_path, monkeypatch, draft, of_a, of_b):
    lay(tmp_path, "files/a-DFlash.gguf", "files/dflash-b.gguf")
    monkeypatch.setattr("samebit.server.cli.offers._open", lambda args, _: args.model_draft)
    found = offers("models-dir = 'files'", f"--draft {draft}")
    assert {name: offer.open() for name, offer in found.items()} == {
        name: stem and f"{tmp_path}/files/{stem}.gguf" for name, stem in (("a", of_a), ("b", of_b))
    }
