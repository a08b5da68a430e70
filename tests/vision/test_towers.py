"""Each kind of tower against transformers, and what all of them promise. record.py made the files."""

import json
from contextlib import closing
from pathlib import Path

import gguf
import numpy as np
import pytest

from samebit.engine.files.model_file import ModelFile
from samebit.engine.files.synthetic import SHAPES, write_mmproj
from samebit.engine.vision import tower
from samebit.engine.vision.tower import NotFinite, Tower
from samebit.kernels.checks.check import relative_error, same_bits
from samebit.kernels.cpu.backend import ROUTES
from samebit.kernels.devices import open_backend
from samebit.kernels.errors import SamebitError, Unsupported
from samebit.kernels.gpu.report import compile_programs
from samebit.kernels.gpu.targets import TARGETS
from samebit.kernels.reference.backend import ReferenceBackend
from samebit.kernels.storage import digest
from tests.arithmetic.golden import arithmetic_of
from tests.cpu.routes import backend_on
from tests.files.rewriting import contents, floats, save, stored
from tests.rocm.fixtures import rocm, rocm_env  # noqa: F401
from tests.vision.towers import encoder_on, vectors

RECORDED = Path(__file__).parent / "recorded"
KINDS = ["qwen3vl", "smolvlm", "gemma3", "gemma4", "gemma4-clamped", "gemma4-unified"]
T = gguf.GGMLQuantizationType


@pytest.fixture
def backend(device):
    with closing(open_backend(device)) as opened:
        yield opened


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """Heads of 72."""
    path = tmp_path_factory.mktemp("mmproj") / "tiny.gguf"
    write_mmproj("tiny", path)
    return path


def noise(width, height, seed=1):
    return np.random.RandomState(seed).randint(256, size=(height, width, 3)).astype(np.uint8)


def encode(backend, path, pixels, max_tokens=20):
    return vectors(backend, encoder_on(backend, path, max_tokens), pixels)


def recorded(kind):
    case = json.loads((RECORDED / f"{kind}.json").read_text())
    return RECORDED / f"{kind}.gguf", noise(*case["size"]), np.array(case["vectors"])


def tolerance(backend):
    return 2e-5 if backend.kind in ("cpu", "reference") else 3e-3  # GPUs round activations to f16


def check_recorded(backend, kind):
    path, pixels, expected = recorded(kind)
    found = encode(backend, path, pixels)
    assert found.shape == expected.shape
    assert max(map(relative_error, found, expected)) < tolerance(backend)
    return digest(found.tobytes())


def edited(path, tmp_path, edit):
    metadata, tensors = contents(path)
    edit(metadata, tensors)
    return save(tmp_path / "edited.gguf", metadata, tensors)


def values_of(path, name):
    return ModelFile(path).tensors[name].values()


def in_type(kind, values):
    return stored("", kind, values.shape, gguf.quantize(values, kind))


@pytest.mark.parametrize("kind", KINDS)
def test_a_tower_gives_transformers_vectors(backend, golden, kind):
    check_recorded(ReferenceBackend(), kind)
    golden.check(arithmetic_of(backend), f"tower-{kind}", check_recorded(backend, kind))


@pytest.mark.parametrize("route", ROUTES)
def test_every_cpu_route_gives_the_same_bits(golden, route):
    with backend_on(route, threads=3) as backend:
        for kind in KINDS:
            golden.check(arithmetic_of(backend), f"tower-{kind}", check_recorded(backend, kind))


def drop_deepstack(_, tensors):
    for name in [name for name in tensors if "deepstack" in name]:
        del tensors[name]


def test_without_deepstack_a_qwen_tower_gives_the_first_level(backend, tmp_path):
    path, pixels, expected = recorded("qwen3vl")
    assert relative_error(
        encode(backend, edited(path, tmp_path, drop_deepstack), pixels), expected[:, :32]
    ) < tolerance(backend)


def check_bits_depend_on_the_image_alone(backend, path, monkeypatch):
    pixels, larger = noise(96, 64), noise(128, 96, seed=2)
    alone = encode(backend, path, pixels, max_tokens=6)
    monkeypatch.setitem(tower.SLICE_OPERATIONS, backend.kind, 1)
    encoder = encoder_on(backend, path, max_tokens=150)
    vectors(backend, encoder, larger)
    assert not encoder.start(larger).advance()  # and it is abandoned
    encoding, between, slices = encoder.start(pixels), encoder_on(backend, path, max_tokens=12), 1
    while not encoding.advance():
        between.start(larger).advance()
        slices += 1
    assert slices == len(encoder.tower.programs) > 2
    assert same_bits(backend.fetch(encoder.tower.out.take(encoding.tokens))(), alone)


def test_bits_depend_on_the_image_alone(backend, tiny, monkeypatch):
    check_bits_depend_on_the_image_alone(backend, tiny, monkeypatch)


def test_a_small_image_takes_fewer_slices_than_a_large_one(tiny, monkeypatch):
    def slices(side):
        encoding = encoder.start(noise(side, side))
        return 1 + len(list(iter(encoding.advance, True)))

    monkeypatch.setitem(tower.SLICE_OPERATIONS, "reference", 1e8)
    encoder = encoder_on(ReferenceBackend(), tiny, max_tokens=64)
    assert 1 == slices(32) < slices(128) < slices(256)


def check_the_large_shape_past_f16(backend, tiny, tmp_path):
    """An FFN of 4304, whose inputs, like the attention's values and the residual, reach millions."""
    rng = np.random.default_rng(0)

    def enlarge(metadata, tensors):
        metadata |= {"clip.vision.feed_forward_length": 4304, "clip.vision.block_count": 1}
        for name in [name for name in tensors if name.startswith("v.blk.1")]:
            del tensors[name]
        gains = np.repeat(np.float32([1, 1, 3e5]), 288)[:, None] / 1000
        changed = {
            "ln1.weight": 1000 * values_of(tiny, "v.blk.0.ln1.weight"),
            "attn_qkv.weight": gains * values_of(tiny, "v.blk.0.attn_qkv.weight"),
            "ln2.weight": 1e6 * values_of(tiny, "v.blk.0.ln2.weight"),
            "ffn_up.weight": rng.standard_normal((4304, 288), np.float32) / 17,
            "ffn_up.bias": rng.standard_normal(4304, np.float32) * 1e5,
            "ffn_down.weight": rng.standard_normal((288, 4304), np.float32) / 400,
        }
        tensors |= {
            f"v.blk.0.{name}": in_type(T.F16 if v.ndim > 1 else T.F32, v) for name, v in changed.items()
        }

    path, pixels, reference = edited(tiny, tmp_path, enlarge), noise(96, 96), ReferenceBackend()
    encoder = encoder_on(reference, path, 9)
    expected = vectors(reference, encoder, pixels)
    assert np.median(np.abs(reference.fetch(encoder.tower.network.x)())) > np.finfo(np.float16).max
    assert relative_error(encode(backend, path, pixels), expected) < tolerance(backend)


def test_the_large_shape_past_f16(backend, tiny, tmp_path):
    check_the_large_shape_past_f16(backend, tiny, tmp_path)


def check_other_types(backend, tiny, tmp_path, kind, limit):
    def convert(_, tensors):
        for name, tensor in tensors.items():
            if tensor.type == T.F16 and len(tensor.shape) == 2 and tensor.shape[1] % 32 == 0:
                tensors[name] = in_type(kind, values_of(tiny, name))

    pixels = noise(64, 96)
    found = encode(backend, edited(tiny, tmp_path, convert), pixels)
    assert relative_error(found, encode(ReferenceBackend(), tiny, pixels)) < limit


OTHER_TYPES = [(T.F32, 3e-3), (T.BF16, 1e-2), (T.Q8_0, 3e-2)]


@pytest.mark.parametrize(("kind", "limit"), OTHER_TYPES)
def test_matrices_of_other_types(backend, tiny, tmp_path, kind, limit):
    check_other_types(backend, tiny, tmp_path, kind, limit)


def test_swapped_ffn_names_and_an_audio_tower_change_nothing(backend, tmp_path):
    def age(_, tensors):
        for name in [name for name in tensors if "ffn_up" in name]:
            other = name.replace("ffn_up", "ffn_down")
            tensors[name], tensors[other] = tensors[other], tensors[name]
        tensors |= dict.fromkeys(("a.conv1d.0.weight", "mm.a.fc.weight"), floats("", np.ones(4)))

    path, pixels, _ = recorded("smolvlm")
    assert same_bits(encode(backend, edited(path, tmp_path, age), pixels), encode(backend, path, pixels))


def test_a_gemma_4_layers_scale_multiplies_its_output(backend, tmp_path):
    """After the last layer it is the same as a smaller shift, since a norm follows."""
    path, pixels, expected = recorded("gemma4")
    changed = {"v.blk.1.out_scale.weight": np.array([0.25]), "v.std_bias": values_of(path, "v.std_bias") / 4}
    scaled = edited(
        path, tmp_path, lambda _, tensors: tensors.update({k: floats(k, v) for k, v in changed.items()})
    )
    assert relative_error(encode(backend, scaled, pixels), expected) < tolerance(backend)


@pytest.mark.parametrize("shape", ["tiny-gemma4", "tiny-gemma4-e", "tiny-gemma4-moe"])
def test_the_generated_gemma_4_towers_run(backend, tmp_path, shape):
    write_mmproj(shape, path := tmp_path / "mmproj.gguf")
    found, expected = (encode(each, path, noise(96, 144)) for each in (backend, ReferenceBackend()))
    assert found.shape == (6, SHAPES[shape].hidden)
    assert relative_error(found, expected) < tolerance(backend)


def test_a_shape_with_no_tower_is_named(tmp_path):
    with pytest.raises(SamebitError, match="gpt-oss-20b has no vision tower"):
        write_mmproj("gpt-oss-20b", tmp_path / "mmproj.gguf")


def check_not_finite(backend, tmp_path, name):
    path, pixels, _ = recorded("qwen3vl")
    values = values_of(path, name)
    values.flat[3] = np.inf
    with pytest.raises(NotFinite):
        encode(
            backend,
            edited(path, tmp_path, lambda _, tensors: tensors.update({name: floats("", values)})),
            pixels,
        )


@pytest.mark.parametrize("name", ["v.blk.0.attn_qkv.bias", "mm.2.bias", "v.deepstack.0.fc2.bias"])
def test_vectors_that_are_not_finite_are_an_error(backend, tmp_path, name):
    check_not_finite(backend, tmp_path, name)


@pytest.mark.parametrize(
    ("kind", "size", "message"),
    [
        ("qwen3vl", (30, 24), "multiples of 12, not 30x24"),
        ("qwen3vl", (84, 36), "21 tokens is past this tower's limit of 20"),
        ("smolvlm", (96, 48), "takes 48x48 pixels"),
        ("gemma4", (108, 18), "sides of 96 pixels at most"),
    ],
)
def test_an_image_that_does_not_suit_is_refused(kind, size, message):
    with pytest.raises(SamebitError, match=message):
        encode(ReferenceBackend(), RECORDED / f"{kind}.gguf", noise(*size))


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"general.architecture": "llama"}, SamebitError, "is not an mmproj file"),
        ({"clip.projector_type": "pixtral"}, Unsupported, "of type .pixtral."),
        ({"clip.has_vision_encoder": False}, Unsupported, "has no vision tower"),
        ({"clip.use_silu": True}, Unsupported, "clip.use_silu"),
        ({"clip.vision.attention.head_count": 16}, Unsupported, "heads of 2:"),
        ({"clip.vision.embedding_length": 40}, Unsupported, "width of 40"),
        ({"clip.vision.image_size": 54}, Unsupported, "tiles of 54 pixels"),
        ({"clip.vision.image_std": [1.0, 0.0, 1.0]}, SamebitError, "image_std"),
        ({"clip.vision.image_mean": None}, SamebitError, "image_mean"),
        ({"clip.vision.block_count": 4_000_000}, SamebitError, "lacks the tensor v.blk.2"),
        ({"clip.vision.projection_dim": 64}, SamebitError, r"mm.model.fc.weight of shape \[32, 128\]"),
        ({"v.blk.1.attn_k.weight": None}, SamebitError, "lacks the tensor v.blk.1.attn_k.weight"),
        ({"v.pre_ln.weight": floats("", np.ones(32))}, Unsupported, "v.pre_ln.weight"),
    ],
)
def test_a_file_that_cannot_run_is_refused_in_one_line(tmp_path, changes, error, message):
    def change(metadata, tensors):
        for key, value in changes.items():
            held = tensors if key.startswith("v.") else metadata
            held.pop(key) if value is None else held.update({key: value})

    with pytest.raises(SamebitError, match=message) as raised:
        Tower(ModelFile(edited(RECORDED / "smolvlm.gguf", tmp_path, change)), 20)
    assert raised.type is error and "\n" not in str(raised.value)


@pytest.mark.slow
def test_on_emulated_gfx1151(rocm, golden, tiny, tmp_path, monkeypatch):  # noqa: F811
    with closing(open_backend("rocm")) as backend:
        for kind in KINDS:
            golden.check(arithmetic_of(backend), f"tower-{kind}", check_recorded(backend, kind))
        check_not_finite(backend, tmp_path, "v.blk.0.attn_qkv.bias")
        check_the_large_shape_past_f16(backend, tiny, tmp_path)
        check_other_types(backend, tiny, tmp_path, *OTHER_TYPES[-1])
        check_bits_depend_on_the_image_alone(backend, tiny, monkeypatch)


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["gfx1151", "gfx1201", "sm_90"])
def test_the_27b_tower_compiles_with_no_spill(arch, request, tmp_path):
    gpu = TARGETS[arch]
    request.getfixturevalue("rocm") if gpu.vendor == "amd" else pytest.importorskip("cuda.bindings")
    write_mmproj("27b", tmp_path / "mmproj.gguf", header_only=True)
    reports = compile_programs(gpu, Tower(ModelFile(tmp_path / "mmproj.gguf"), 4096).programs)
    assert "attend_within" in {report.kernel.entry for report in reports}
    for report in reports:
        assert (report.resources.spills, report.resources.scratch_bytes) == (0, 0), report.kernel.label
        assert report.shared_bytes <= gpu.shared_bytes
