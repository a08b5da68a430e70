"""Finding, downloading and importing vision towers, and the flags that choose one."""

from argparse import ArgumentParser

import numpy as np
import pytest

from samebit.engine.files.importer.cache import imported_copy
from samebit.engine.files.local import folder_models
from samebit.engine.files.locate import locate_model
from samebit.engine.files.mmproj import locate_mmproj, own_mmproj
from samebit.engine.files.model_file import ModelFile
from samebit.engine.files.synthetic import write_mmproj, write_model
from samebit.engine.vision.projector import read_projector
from samebit.engine.vision.tower import Tower
from samebit.server.cli import llama_server, serve
from samebit.server.cli.config_file import read_config
from samebit.server.cli.engine_flags import engine_options
from samebit.server.cli.main import main
from samebit.server.cli.mmproj import with_tower
from tests.files.refusals import refused
from tests.files.safetensors_models import CONFIGS, seeded, weights, write_folder, write_json
from tests.files.test_locate import REPOSITORY, hub  # noqa: F401


def lay(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


@pytest.mark.parametrize(
    ("names", "found"),
    [
        ("M-Q4_K_M mmproj-F32 mmproj-BF16 mmproj-F16", "mmproj-F16"),
        ("M-Q4_K_M M-Q8_0 M.MMPROJ-Q8_0", "M.MMPROJ-Q8_0"),
        ("Q4/M-Q4_K_M mmproj-model-f16", "mmproj-model-f16"),
        ("M-Q4_K_M N-Q8_0 mmproj-N-F16 mmproj-M-BF16", "mmproj-M-BF16"),
        ("M-Q4_K_M N-Q8_0 mmproj-F16", None),
        ("m/M-Q4_K_M m/mmproj-F32 n/N-Q8_0 n/mmproj-F16", "m/mmproj-F32"),
    ],
)
def test_a_folders_own(tmp_path, names, found):
    lay(tmp_path, *(f"{name}.gguf" for name in names.split()))
    model = locate_model(name := f"{tmp_path}:Q4_K_M")
    assert own_mmproj(name, model) == (found and tmp_path / f"{found}.gguf")
    assert own_mmproj(str(model), model) is None


def test_in_a_folder_of_models_a_tower_is_named_for_its_model_or_alone_with_it(tmp_path):
    lay(tmp_path, "a.gguf", "mmproj-a.gguf", "b.gguf", "mmproj-F16.gguf", "c/x.gguf", "c/mmproj-F16.gguf")
    towers = {model.name: model.mmproj for model in folder_models(tmp_path)}
    assert towers == {"a": tmp_path / "mmproj-a.gguf", "b": None, "c": tmp_path / "c/mmproj-F16.gguf"}


def test_a_repository_is_asked_once_whether_or_not_it_has_one(hub):  # noqa: F811
    hub.repositories["maker/Text"] = {"Text-Q4_K_M.gguf": b"text"}
    for repository, expected in ((REPOSITORY, "mmproj-F16.gguf"), ("maker/Text", None)):
        model = locate_model(repository)
        found, requests = own_mmproj(repository, model), hub.requests
        assert (found and found.read_text()) == expected
        assert own_mmproj(repository, model) == found and hub.requests == requests
    assert locate_mmproj(f"{REPOSITORY}:Q8_0").read_text() == "mmproj-Model-Q8_0.gguf"
    with refused("holds no vision tower"):
        locate_mmproj("maker/Text")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("seeing")
    write_model("tiny", folder / "M-Q4_K_M.gguf", sees=True)
    write_mmproj("tiny", folder / "mmproj-F16.gguf")
    return folder


def chosen(args):
    options = engine_options(args)
    options, projector = with_tower(args, options, ModelFile(options.model))
    assert (options.mmproj is None) == (projector is None)
    return options.mmproj and ("required" if options.mmproj_required else "tried", options.image_tokens)


def serve_parser():
    parser = ArgumentParser(exit_on_error=False)
    serve.add_arguments(parser)
    return parser


def served(flags):
    return chosen(serve_parser().parse_args(flags.split()))


def test_only_a_tower_that_was_asked_for_stops_a_start(folder, generated, tmp_path, caplog):
    model, tower = folder / "M-Q4_K_M.gguf", folder / "mmproj-F16.gguf"
    assert served(f"-m {folder}") == ("tried", 4096)
    assert served(f"-m {model} --mmproj {folder} --image-max-tokens 99") == ("required", 99)
    assert served(f"-m {model}") is served(f"-m {folder} --no-mmproj") is None and not caplog.text
    write_mmproj("0.8b", wider := tmp_path / "wider.gguf", header_only=True)
    for flags, reason in (
        (f"-m {model} --mmproj {tmp_path}/absent.gguf", "mmproj not found"),
        (f"-m {model} --mmproj {model}", "is not an mmproj file"),
        (f"-m {model} --mmproj {wider}", "1024 wide"),
        (f"-m {generated('tiny')} --mmproj {tower}", "has no token"),
    ):
        with refused(reason):
            served(flags)
        caplog.clear()
        assert served(flags.replace("--mmproj", "--try-mmproj")) is None and reason in caplog.text


def test_pull_fetches_the_tower_and_a_failed_download_only_warns(hub, folder, caplog):  # noqa: F811
    hub.repositories["maker/M"] = {path.name: path.read_bytes() for path in folder.iterdir()}
    assert main(["pull", "maker/M", "--no-mmproj", "--device", "cpu"]) == 0
    hub.gated.add("maker/M")
    assert served("-m maker/M") is None and "cannot download mmproj-F16.gguf" in caplog.text
    hub.gated.clear()
    assert main(["pull", "maker/M", "--device", "cpu"]) == 0
    assert hub.downloads == ["M-Q4_K_M.gguf", "mmproj-F16.gguf"] and served("-m maker/M")


def test_llama_servers_flags_and_variables(folder, monkeypatch, caplog):
    def llama(flags):
        return chosen(llama_server.parse(flags.split())[0])

    given = f"-m {folder}/M-Q4_K_M.gguf -mm {folder}/mmproj-F16.gguf"
    assert llama(f"{given} --no-mmproj-offload --image-max-tokens -1") == ("tried", 4096)
    assert llama(f"{given} --image-min-tokens 5000") == ("tried", 5000)
    assert llama(f"--no-mmproj {given}") is llama(f"-m {folder} --no-mmproj-auto") is None
    monkeypatch.setenv("LLAMA_ARG_MMPROJ_AUTO", "false")
    monkeypatch.setenv("LLAMA_ARG_IMAGE_MAX_TOKENS", "300")
    assert llama(f"-m {folder}") is None and llama(f"-m {folder} --mmproj-auto") == ("tried", 300)
    assert not caplog.text


def test_a_configuration_may_turn_towers_off_but_for_one_model(folder, tmp_path):
    (tmp_path / "m").symlink_to(folder)
    tables = '[a]\nmodel = "m"\n[b]\nmodel = "m"\nmmproj = "m/mmproj-F16.gguf"\n'
    (tmp_path / "c.toml").write_text(f"no-mmproj = true\n{tables}")
    parser = serve_parser()
    _, models = read_config(parser.parse_args([f"--config={tmp_path}/c.toml"]), parser)
    assert [chosen(model.args) for model in models] == [None, ("required", 4096)]


def tower_shapes():
    yield "connector.modality_projection.proj.weight", (128, 4 * 64)
    yield "vision_model.embeddings.position_embedding.weight", (16, 64)
    parts = {"embeddings.patch_embedding": (64, 3, 8, 8), "post_layernorm": (64,)}
    layer = {f"self_attn.{part}_proj": (64, 64) for part in ("q", "k", "v", "out")}
    layer |= {"layer_norm1": (64,), "layer_norm2": (64,), "mlp.fc1": (96, 64), "mlp.fc2": (64, 96)}
    for name, shape in (parts | {f"encoder.layers.0.{name}": shape for name, shape in layer.items()}).items():
        yield f"vision_model.{name}.weight", shape
        yield f"vision_model.{name}.bias", shape[:1]


def write_smolvlm(folder, without=None):
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 1, "num_attention_heads": 1}
    vision = sizes | {"image_size": 32, "patch_size": 8}
    config = {"model_type": "idefics3", "text_config": CONFIGS["llama3"], "vision_config": vision}
    tensors = {
        name.replace("model.", "model.text_model."): t for name, t in weights(CONFIGS["llama3"]).items()
    }
    tensors |= {f"model.{name}": t for name, t in seeded(tower_shapes()).items() if name != without}
    write_folder(folder, config, tensors, "BF16")
    write_json(folder / "preprocessor_config.json", {"size": {"longest_edge": 96}, "image_std": [1, 2, 4]})
    return tensors


def test_smolvlm_is_imported_as_two_files_and_a_lost_one_is_made_again(tmp_path):
    tensors = write_smolvlm(source := tmp_path / "smol")
    model = locate_model(str(source))
    path = own_mmproj(str(source), model)
    file = ModelFile(path)
    projector = read_projector(file)
    assert (projector.tile_tokens, projector.longest_side, projector.std) == (4, 96, (1, 2, 4))
    assert Tower(file, 4).max_tokens == 4
    up = tensors["model.vision_model.encoder.layers.0.mlp.fc1.weight"]
    assert np.array_equal(file.tensors["v.blk.0.ffn_up.weight"].values(), up)
    assert imported_copy(source) == model and ModelFile(model).architecture == "llama"
    whole = path.read_bytes()
    path.write_bytes(whole[:-64])
    assert own_mmproj(str(source / "config.json"), model).read_bytes() == whole


def test_a_checkpoint_with_a_damaged_tower_still_gives_its_text_model(tmp_path):
    write_smolvlm(tmp_path / "smol", without="vision_model.post_layernorm.bias")
    model = locate_model(str(tmp_path / "smol"))
    with refused("lacks the tensor vision_model.post_layernorm.bias"):
        own_mmproj(str(tmp_path / "smol"), model)
