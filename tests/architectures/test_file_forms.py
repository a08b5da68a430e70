"""Each form that a file may take gives what its plain twin gives."""

import re

import gguf
import numpy as np
import pytest

from samebit.engine.files.importer.convert import convert
from samebit.engine.options import EngineOptions
from samebit.engine.startup.programs import programs_for
from samebit.kernels.checks.rig import random_rows
from samebit.kernels.gpu.report import launches_for
from samebit.kernels.gpu.targets import TARGETS
from samebit.kernels.memory import TENSOR_TYPES, TensorType
from samebit.kernels.tensor_types import BLOCK_SIZES, dequantize
from tests.architectures.running import mean_error, outcome
from tests.files.rewriting import contents, floats, save, save_shards, split_off_mtp, stored
from tests.files.safetensors_models import CONFIGS, weights, write_safetensors_model
from tests.serving.servers import serving

PROMPT = np.random.default_rng(0).integers(256, size=24).tolist()


def drafted_outcome(model, device, **options):
    return outcome(model, device, PROMPT, max_tokens=8, draft="mtp", draft_max=2, **options)


@pytest.fixture(scope="module")
def plain(generated, device):
    """What the plain file gives. Its drafts show that the MTP head's weights were read rightly."""
    expected = drafted_outcome(generated("tiny-moe"), device)
    assert len(expected.drafts) > 3
    return expected


def fuse(tensors, parts, whole):
    """Joins the parts' rows, in every layer where they have one type. Gives how many it joined."""
    count = 0
    for name in list(tensors):
        match = re.fullmatch(rf"(blk\.\d+\.){parts[0]}(\.weight|\.bias)", name)
        names = [match[1] + part + match[2] for part in parts] if match else []
        if len({tensors[name].type for name in names}) == 1:
            pieces = [tensors.pop(name) for name in names]
            axis = max(len(pieces[0].shape) - 2, 0)  # experts stay apart
            stack, columns = pieces[0].shape[:axis], pieces[0].shape[axis + 1 :]
            data = np.concatenate([piece.chunks()[0].reshape(*stack, -1) for piece in pieces], axis)
            shape = (*stack, sum(piece.shape[axis] for piece in pieces), *columns)
            tensors[match[1] + whole + match[2]] = stored(whole, pieces[0].type, shape, data)
            count += 1
    return count


def test_shards(generated, plain, tmp_path, device):
    paths = save_shards(tmp_path, *contents(generated("tiny-moe")), count=3)
    assert drafted_outcome(paths[0], device) == plain


def test_a_separate_mtp_head(generated, plain, tmp_path, device):
    trunk, head = split_off_mtp(generated("tiny-moe"), tmp_path)
    assert drafted_outcome(trunk, device, draft_model=str(head)) == plain
    assert outcome(trunk, device, PROMPT, max_tokens=8).reply == plain.reply


def test_a_separate_head_may_borrow_the_models_embedding(generated, plain, tmp_path, device):
    trunk, head = split_off_mtp(generated("tiny-moe"), tmp_path)
    metadata, tensors = contents(head)
    save(head, metadata, {name: tensor for name, tensor in tensors.items() if name.startswith("blk.")})
    assert drafted_outcome(trunk, device, draft_model=str(head)) == plain


@pytest.mark.parametrize("keys", [{"nextn_predict_layers": 0}, {"block_count": 4}])
def test_a_head_that_is_miscounted_is_still_the_head(generated, plain, tmp_path, device, keys):
    metadata, tensors = contents(generated("tiny-moe"))
    metadata |= {f"qwen35moe.{key}": value for key, value in keys.items()}
    assert drafted_outcome(save(tmp_path / "other.gguf", metadata, tensors), device) == plain


@pytest.mark.parametrize(("dropped", "blocks"), [("blk.4.", 5), ("blk.4.", 4), (".nextn.", 5)])
def test_a_stripped_head_leaves_the_whole_trunk(generated, plain, tmp_path, device, dropped, blocks):
    metadata, tensors = contents(generated("tiny-moe"))
    kept = {name: tensor for name, tensor in tensors.items() if dropped not in name}
    path = save(tmp_path / "stripped.gguf", metadata | {"qwen35moe.block_count": blocks}, kept)
    assert outcome(path, device, PROMPT, max_tokens=8, draft="auto").reply == plain.reply


def test_a_model_with_no_attention_layer(generated, tmp_path, device):
    """Its twin has one more layer, which adds nothing."""
    metadata, tensors = contents(split_off_mtp(generated("tiny"), tmp_path)[0])
    for name in ("blk.3.attn_output.weight", "blk.3.ffn_down.weight"):
        tensors[name] = floats(name, np.zeros(tensors[name].shape))
    twin = save(tmp_path / "twin.gguf", metadata, tensors)
    kept = {name: tensor for name, tensor in tensors.items() if not name.startswith("blk.3.")}
    short = save(tmp_path / "short.gguf", metadata | {"qwen35.block_count": 3}, kept)
    assert outcome(short, device, PROMPT, max_tokens=4) == outcome(twin, device, PROMPT, max_tokens=4)


def test_fused_tensors(generated, plain, tmp_path, device):
    metadata, tensors = contents(generated("tiny-moe"))
    assert fuse(tensors, ["ffn_gate_exps", "ffn_up_exps"], "ffn_gate_up_exps") == 5
    assert fuse(tensors, ["attn_q", "attn_k", "attn_v"], "attn_qkv") == 1
    assert drafted_outcome(save(tmp_path / "fused.gguf", metadata, tensors), device) == plain


def merged(path, folder):
    """As llama.cpp's converter writes a dense Qwen3.5, in the layers whose types allow it."""
    metadata, tensors = contents(path)
    assert fuse(tensors, ["ssm_beta", "ssm_alpha"], "ssm_beta_alpha") == 3
    assert fuse(tensors, ["attn_qkv", "attn_gate"], "attn_qkv_gate") > 0
    return save(folder / "merged.gguf", metadata, tensors)


def test_merged_tensors(generated, plain, tmp_path, device):
    assert drafted_outcome(merged(generated("tiny-moe"), tmp_path), device) == plain


@pytest.mark.parametrize("arch", ["gfx1151", "sm_90"])
def test_merged_tensors_take_the_same_launches(generated, tmp_path, arch):
    def launches(path):
        programs = programs_for(
            EngineOptions(model=str(path), context=64, parallel=1, batch_tokens=8), "rocm"
        )
        return [(each.kernel, each.grid, each.nbytes) for each in launches_for(TARGETS[arch], programs)]

    assert launches(merged(generated("tiny"), tmp_path)) == launches(generated("tiny"))


def with_scales(tensors, name, factors):
    """Divides each expert's matrix by a power of two, exactly, and states it in a `.scale` tensor."""
    weight = tensors[f"{name}.weight"]
    data = weight.chunks()[0].reshape(len(factors), -1, BLOCK_SIZES[weight.type][1]).copy()
    halves = data.view(np.float16)[..., {"Q4_K": slice(0, 2), "Q6_K": slice(-1, None)}[weight.type.name]]
    halves /= factors[:, None, None].astype(np.float16)
    return {
        f"{name}.weight": stored(name, weight.type, weight.shape, data),
        f"{name}.scale": floats(name, factors),
    }


@pytest.mark.parametrize("shape", ["tiny", "tiny-moe"])
def test_every_matrix_may_have_a_scale(generated, tmp_path, device, shape):
    metadata, tensors = contents(merged(generated(shape), tmp_path))
    rng = np.random.default_rng(0)
    for name, tensor in dict(tensors).items():
        if tensor.type.name != "F32" and name != "token_embd.weight":
            factors = 2.0 ** -rng.integers(1, 7, tensor.shape[0] if len(tensor.shape) == 3 else 1)
            tensors |= with_scales(tensors, name.removesuffix(".weight"), factors)
    scaled = save(tmp_path / "scaled.gguf", metadata, tensors)
    assert drafted_outcome(scaled, device) == drafted_outcome(generated(shape), device)


@pytest.mark.parametrize("reference", [False, True])
def test_a_scale_comes_before_the_bias(tmp_path, device, reference):
    convert(
        write_safetensors_model(tmp_path, "qwen2"), tmp_path / "plain.gguf", gguf.GGMLQuantizationType.F16
    )
    metadata, tensors = contents(tmp_path / "plain.gguf")
    for name in ("blk.0.attn_v", "blk.0.ffn_gate", "blk.1.ffn_down"):
        weight = tensors[f"{name}.weight"]
        larger = weight.chunks()[0].view(np.float16) * np.float16(64)
        tensors[f"{name}.weight"] = stored(name, weight.type, weight.shape, larger)
        tensors[f"{name}.scale"] = floats(name, np.array([1 / 64]))
    scaled, device = save(tmp_path / "scaled.gguf", metadata, tensors), "reference" if reference else device
    assert outcome(scaled, device, PROMPT) == outcome(tmp_path / "plain.gguf", device, PROMPT)


def test_a_sliding_window_changes_only_the_positions_past_it(generated, tmp_path, device):
    metadata, tensors = contents(generated("tiny"))
    path = save(tmp_path / "window.gguf", metadata | {"qwen35.attention.sliding_window": 70}, tensors)
    full, sliding = (
        outcome(each, device, [*range(80)]).prompt_logprobs for each in (generated("tiny"), path)
    )
    assert sliding[:70] == full[:70] and sliding[70] != full[70]


@pytest.mark.parametrize(("biases_too", "count"), [(True, 4), (False, 2)])
def test_fused_tensors_with_biases(tmp_path, device, biases_too, count):
    convert(write_safetensors_model(tmp_path, "qwen2"), tmp_path / "plain.gguf")
    metadata, tensors = contents(tmp_path / "plain.gguf")
    apart = {name: tensors.pop(name) for name in list(tensors) if name.endswith(".bias") and not biases_too}
    assert fuse(tensors, ["attn_q", "attn_k", "attn_v"], "attn_qkv") == count
    fused = save(tmp_path / "fused.gguf", metadata, tensors | apart)
    assert outcome(fused, device, PROMPT) == outcome(tmp_path / "plain.gguf", device, PROMPT)


def test_qwen2_needs_no_biases(tmp_path, device):
    convert(write_safetensors_model(tmp_path, "qwen2"), tmp_path / "plain.gguf")
    metadata, tensors = contents(tmp_path / "plain.gguf")
    zeros = {name: floats(name, np.zeros(t.shape)) for name, t in tensors.items() if name.endswith(".bias")}
    assert len(zeros) == 6
    bare = save(
        tmp_path / "bare.gguf", metadata, {name: tensors[name] for name in tensors if name not in zeros}
    )
    twin = save(tmp_path / "twin.gguf", metadata, tensors | zeros)
    assert outcome(bare, device, PROMPT) == outcome(twin, device, PROMPT)


def test_qwen35_keeps_its_embeddings_projection_where_others_keep_a_ranking_head(generated, tmp_path, device):
    metadata, tensors = contents(generated("tiny"))
    tensors["cls.output.weight"] = floats("", np.eye(256)[:32])
    path = save(tmp_path / "embedder.gguf", metadata | {"qwen35.pooling_type": 3}, tensors)
    with serving(path, device=device) as server:
        assert len(server.post("/v1/embeddings", input="a")["data"][0]["embedding"]) == 32


def test_what_other_converters_write(generated, plain, tmp_path, device):
    metadata, tensors = contents(generated("tiny-moe"))
    del metadata["qwen35moe.full_attention_interval"]
    metadata["qwen35moe.attention.recurrent_layers"] = [True, True, True, False, False]
    tensors["blk.4.nextn.embed_tokens.weight"] = tensors["token_embd.weight"]
    tensors["blk.4.nextn.shared_head_head.weight"] = tensors["output.weight"]
    for name, gate in tensors.items():
        if "ffn_gate_inp_shexp" in name:
            tensors[name] = stored(name, gate.type, (1, *gate.shape), gate.chunks()[0])
    assert drafted_outcome(save(tmp_path / "other.gguf", metadata, tensors), device) == plain


def test_every_type_mixed_in_one_model(tmp_path, device):
    """The twin holds the same weights as floats, so the two differ by the rounding of activations."""
    sizes = {"hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 4}
    source = write_safetensors_model(tmp_path, "llama3", tensors=weights(CONFIGS["llama3"] | sizes), **sizes)
    convert(source, tmp_path / "source.gguf")
    metadata, mixed = contents(tmp_path / "source.gguf")
    twin, rng = dict(mixed), np.random.default_rng(0)
    matrices = [tensor for tensor in mixed.values() if len(tensor.shape) == 2]
    for matrix, kind in zip(matrices, np.resize(rng.permutation(TENSOR_TYPES), 30), strict=True):
        kind = TensorType(kind)
        rows = random_rows(kind, *matrix.shape, rng)
        mixed[matrix.name] = stored(matrix.name, kind, matrix.shape, rows)
        twin[matrix.name] = floats(matrix.name, dequantize(rows, kind))
    ours = outcome(save(tmp_path / "mixed.gguf", metadata, mixed), device, PROMPT)
    theirs = outcome(save(tmp_path / "twin.gguf", metadata, twin), device, PROMPT)
    assert mean_error(ours.prompt_logprobs, theirs.prompt_logprobs) < 0.05
