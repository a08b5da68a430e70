"""A family that exists only here runs with no other change, though no two of its layers are alike."""

from dataclasses import replace

import numpy as np
import pytest

from samebit.engine.files.importer.convert import convert
from samebit.engine.files.model_file import ModelFile
from samebit.engine.models.attention import read_attention
from samebit.engine.models.families import FAMILIES
from samebit.engine.models.family import Family, LayerSpec, MtpSpec
from samebit.engine.models.feed_forward import read_feed_forward
from samebit.engine.models.model import Model
from samebit.engine.models.rope import RopeSpec
from samebit.engine.options import EngineOptions
from samebit.engine.protocol import Job, Sampling
from samebit.engine.startup.programs import programs_for
from samebit.engine.text.tokenizer import Tokenizer
from samebit.engine.verify.hardware import check_layers
from samebit.engine.verify.probes import all_logits, complete
from samebit.kernels import ops
from samebit.kernels.devices import open_backend
from samebit.kernels.errors import Unsupported
from samebit.kernels.reference.backend import ReferenceBackend
from samebit.server.bench.models import BenchModel
from tests.architectures.running import outcome, started
from tests.files.refusals import refused
from tests.files.rewriting import contents, floats, save
from tests.files.safetensors_models import VOCAB, seeded, write_safetensors_model


def read_layers(source, count):
    for index in range(count):
        attention = read_attention(source, index, adjacent_pairs=index % 2 == 1)
        scale = source.number("attention.scale", layer=index)
        has_network = source.integer("feed_forward_length", least=0, layer=index)
        network = read_feed_forward(source, "ffn_norm", index) if has_network else None
        yield LayerSpec(replace(attention, scale=scale), network)


FAMILY = Family(("motley",), read_layers, honours=("attention.scale", "attention.sliding_window"))

WIDTH, EPS, LAYERS = 64, 1e-5, 4
# Layers 0 and 1 have ropes of one width but different speeds, and layers 0 and 3 have the same speeds.
BY_LAYER = {
    "attention.head_count": [4, 2, 3, 1],
    "attention.head_count_kv": [2, 1, 3, 1],
    "attention.key_length": [32, 64, 64, 128],
    "rope.dimension_count": [32, 32, 64, 32],
    "rope.freq_base": [1e4, 100.0, 1e6, 1e4],
    "attention.scale": [0.25, 0.0625, 0.1875, 0.125],
    "feed_forward_length": [96, 64, 0, 128],
}
TOKENS = np.random.default_rng(0).integers(256, size=80).tolist()  # more than a page, and than a step


def block_shapes(index, heads, kv_heads, dim, inner):
    shapes = {"attn_norm": (WIDTH,), "attn_q": (heads * dim, WIDTH), "attn_output": (WIDTH, heads * dim)}
    shapes |= dict.fromkeys(["attn_k", "attn_v"], (kv_heads * dim, WIDTH))
    if inner:
        shapes |= dict.fromkeys(["ffn_gate", "ffn_up"], (inner, WIDTH))
        shapes |= {"ffn_norm": (WIDTH,), "ffn_down": (WIDTH, inner)}
    return {f"blk.{index}.{part}": shape for part, shape in shapes.items()}


def seeded_weights():
    shapes = {"token_embd": (VOCAB, WIDTH), "output_norm": (WIDTH,)}
    for index, (heads, kv_heads, dim, *_, inner) in enumerate(zip(*BY_LAYER.values(), strict=True)):
        shapes |= block_shapes(index, heads, kv_heads, dim, inner)
    return seeded(shapes.items())


WEIGHTS = seeded_weights()


def float64_logits(by_layer, windows=(0,) * LAYERS):
    w, n = {name: values.astype(np.float64) for name, values in WEIGHTS.items()}, len(TOKENS)

    def rms(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + EPS) * w[name]

    def rope(x, rotated, base, adjacent):
        i = np.arange(rotated // 2)
        a, b = (2 * i, 2 * i + 1) if adjacent else (i, i + rotated // 2)
        turn = np.exp(1j * np.arange(n)[:, None, None] * base ** (-2 * i / rotated))
        turned, x = (x[..., a] + 1j * x[..., b]) * turn, x.copy()
        x[..., a], x[..., b] = turned.real, turned.imag
        return x

    x = w["token_embd"][TOKENS]
    for index, layer in enumerate(zip(*by_layer.values(), strict=True)):
        (heads, kv_heads, dim, rotated, base, scale, inner), blk = layer, f"blk.{index}"
        u = rms(x, f"{blk}.attn_norm")
        q, k, v = ((u @ w[f"{blk}.attn_{part}"].T).reshape(n, -1, dim) for part in "qkv")
        q, k = (rope(each, rotated, base, index % 2) for each in (q, k))
        k, v = (each.repeat(heads // kv_heads, axis=1) for each in (k, v))
        shares = np.tril(np.exp(np.einsum("phd,jhd->hpj", q, k) * scale))
        shares = np.triu(shares, 1 - (windows[index] or n))
        mixed = np.einsum("hpj,jhd->phd", shares / shares.sum(-1, keepdims=True), v)
        x = x + mixed.reshape(n, -1) @ w[f"{blk}.attn_output"].T
        if inner:
            gate, up = (rms(x, f"{blk}.ffn_norm") @ w[f"{blk}.ffn_{part}"].T for part in ("gate", "up"))
            x = x + (gate / (1 + np.exp(-gate)) * up) @ w[f"{blk}.ffn_down"].T
    return rms(x, "output_norm") @ w["token_embd"].T


@pytest.fixture(scope="module")
def tokenizer_keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokenizer")
    convert(write_safetensors_model(folder), folder / "model.gguf")
    return {key: value for key, value in contents(folder / "model.gguf")[0].items() if "tokenizer" in key}


@pytest.fixture
def motley(tokenizer_keys, tmp_path, monkeypatch):
    def write(keys=(), weights=(), **family):
        monkeypatch.setitem(FAMILIES, "motley", replace(FAMILY, **family))
        own = {"block_count": LAYERS, "embedding_length": WIDTH, "context_length": 256}
        own |= {"attention.layer_norm_rms_epsilon": EPS} | BY_LAYER | dict(keys)
        metadata = {"general.architecture": "motley"} | {f"motley.{key}": own[key] for key in own}
        tensors = {f"{name}.weight": floats(name, each) for name, each in (WEIGHTS | dict(weights)).items()}
        return save(tmp_path / "motley.gguf", metadata | tokenizer_keys, tensors)

    return write


def angles_in_each_program(path, **options):
    programs = programs_for(EngineOptions(model=str(path), context=64, parallel=1, **options), "cpu")
    return {sum(isinstance(op, ops.Angles) for op in program) for program in programs}


def test_it_matches_float64(motley, device):
    with started(motley(), device) as engine:
        logits = all_logits(engine, TOKENS)
    assert np.abs(logits - float64_logits(BY_LAYER)).mean() < 0.005
    for key in ("rope.dimension_count", "rope.freq_base", "attention.scale"):
        as_in_the_first_layer = BY_LAYER | {key: BY_LAYER[key][:1] * LAYERS}
        assert np.abs(logits - float64_logits(as_in_the_first_layer)).mean() > 0.1, key


def test_angles_are_computed_once_for_each_distinct_rope(motley, generated):
    assert max(angles_in_each_program(motley())) == 3
    assert max(angles_in_each_program(generated("tiny-deep"), draft="mtp")) == 1


def test_its_layers_can_be_verified_one_by_one(motley, device):
    path = motley()
    options = EngineOptions(model=str(path))
    finding = check_layers(Model(ModelFile(path)), options, lambda: open_backend(device), ReferenceBackend)
    assert finding.verdict == "pass", finding.detail


@pytest.fixture
def with_head(motley):
    def attention(source):
        return replace(read_attention(source, 0), rope=RopeSpec((0.5, 0.25, 0.125, 0.0625)))

    shapes = block_shapes(LAYERS, 4, 2, 32, 96) | {f"blk.{LAYERS}.nextn.eh_proj": (WIDTH, 2 * WIDTH)}
    shapes |= {f"blk.{LAYERS}.nextn.{part}": (WIDTH,) for part in ("enorm", "hnorm")}
    mtp = MtpSpec(attention, lambda source: read_feed_forward(source, "ffn_norm", 0))
    return motley(weights=seeded(shapes.items()), mtp=mtp)


def test_an_mtp_block_may_have_a_rope_of_its_own(with_head, device):
    assert max(angles_in_each_program(with_head, draft="mtp")) == 4
    drafted = outcome(with_head, device, TOKENS, max_tokens=6, draft="mtp", draft_max=2)
    assert drafted.drafts and drafted.reply == outcome(with_head, device, TOKENS, max_tokens=6).reply


def test_long_copies_run_beside_a_head_where_no_layer_recurs(with_head, device):
    job = Job(prompt=[7] * 12, max_tokens=24, sampling=Sampling(logit_bias=((7, 100.0),)), record=True)
    with started(with_head, device) as engine:
        (plain,) = complete(engine, [job])
    with started(with_head, device, draft="mtp", draft_max=1, copy_max=9) as engine:
        (copied,) = complete(engine, [job])
    assert copied.tokens == plain.tokens
    assert any(span.drafter == "copy" and span.end - span.start == 10 for span in copied.spans)


def test_a_file_that_names_no_pre_tokenizer_gets_its_familys(motley, caplog):
    path = motley(pre_tokenizer="smollm")
    metadata, tensors = contents(path)
    Tokenizer(ModelFile(save(path, metadata | {"tokenizer.ggml.pre": "default"}, tensors)))
    assert "smollm's is assumed" in caplog.text


def test_the_benchmark_counts_each_layers_own_cache(motley, monkeypatch):
    model = BenchModel("motley", ModelFile(motley()), generated=True)
    values = 2 * np.dot(BY_LAYER["attention.head_count_kv"], BY_LAYER["attention.key_length"])
    assert model.step_bytes(1, 1) - model.step_bytes(1, 0) == 2 * values
    monkeypatch.delitem(FAMILIES, "motley")
    assert model.step_bytes(1, 1) is None


def test_each_layer_has_its_own_window(motley, device):
    windows = [0, 9, 66, 0]
    with started(motley({"attention.sliding_window": windows}), device) as engine:
        logits = all_logits(engine, TOKENS)
    assert np.abs(logits - float64_logits(BY_LAYER, windows)).mean() < 0.005
    assert np.abs(logits - float64_logits(BY_LAYER, [0, 10, 66, 0])).mean() > 0.05


@pytest.mark.parametrize("key", FAMILY.honours)
def test_a_key_is_refused_unless_the_family_lists_it(motley, key):
    path = motley({"attention.sliding_window": 128}, honours=tuple(set(FAMILY.honours) - {key}))
    with pytest.raises(Unsupported, match=f"sets motley.{key}"):
        Model(ModelFile(path))


def test_an_array_that_is_too_short_is_named(motley):
    with refused("no value for layer 2 in motley.attention.head_count"):
        Model(ModelFile(motley({"attention.head_count": [4, 2]})))


@pytest.mark.parametrize(
    ("change", "message"),
    [({"head_dim": 48}, "heads of 48"), ({"rope": RopeSpec((1.0,) * 3)}, "multiples of 8")],
)
def test_a_spec_that_the_kernels_cannot_run_is_refused(motley, change, message):
    def changed_layers(source, count):
        return [replace(spec, mixer=replace(spec.mixer, **change)) for spec in read_layers(source, count)]

    with pytest.raises(Unsupported, match=message):
        Model(ModelFile(motley(read_layers=changed_layers)))
