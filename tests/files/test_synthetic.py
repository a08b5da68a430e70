import hashlib
import subprocess
import sys

import numpy as np
import pytest

from samebit.engine.files.model_file import ModelFile
from samebit.engine.files.synthetic import SHAPES, weights, write_header_only, write_model
from samebit.engine.models.model import Model

# Figures are comparable between releases only while the generator's bytes stay the same.
TINY = "c66e85537f31adf4bfa9e0ad6577eac1d6493db65eaf5369560f5401b4010e01"
DRAFTABLE_MOE = "127f3333580a3143707cface15774369dfc27c9ea8e61e9b5c344b34a71e6385"


def checksum(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def test_the_bytes_never_change(tmp_path):
    write_model("tiny", tmp_path / "dense.gguf")
    write_model("tiny-moe", tmp_path / "moe.gguf", draftable=True)
    assert (checksum(tmp_path / "dense.gguf"), checksum(tmp_path / "moe.gguf")) == (TINY, DRAFTABLE_MOE)


def test_the_command_writes_the_seed_that_it_is_given(tmp_path):
    command = [
        sys.executable,
        "-m",
        "samebit.engine.files.synthetic",
        "tiny",
        tmp_path / "a.gguf",
        "--seed=1",
    ]
    subprocess.run(command, check=True)
    write_model("tiny", tmp_path / "b.gguf", seed=1)
    assert checksum(tmp_path / "a.gguf") == checksum(tmp_path / "b.gguf") != TINY


def test_weights_keep_the_scale_of_their_input(generated):
    for name in ("blk.0.ffn_up.weight", "blk.3.attn_v.weight", "blk.4.ffn_down.weight"):
        values = ModelFile(generated("tiny")).tensors[name].values()
        np.testing.assert_allclose(values.std() * values.shape[-1] ** 0.5, 1, atol=0.1)


def test_a_header_alone_describes_the_same_model_in_little_space(tmp_path, generated):
    write_header_only("tiny", tmp_path / "header.gguf")
    hollow, full = ModelFile(tmp_path / "header.gguf"), ModelFile(generated("tiny"))
    assert hollow.shards[0].header.tensors == full.shards[0].header.tensors
    assert hollow.path.stat().st_blocks * 512 < hollow.nbytes / 10


@pytest.mark.parametrize("shape", ["gemma3-27b", "gemma4-e2b", "gemma4-26b-a4b", "gemma4-31b", "gpt-oss-20b"])
def test_the_header_of_a_real_shape_is_a_model_that_can_be_planned(tmp_path, shape):
    write_header_only(shape, tmp_path / "header.gguf")
    assert Model(ModelFile(tmp_path / "header.gguf")).config.layers == SHAPES[shape].layers


@pytest.mark.parametrize("quant", ["Q4_K", "Q6_K", "Q5_0", "Q8_0", "MXFP4"])
def test_the_bytes_do_not_depend_on_the_size_of_a_chunk(quant, monkeypatch):
    def generated(chunk_bytes):
        monkeypatch.setattr(weights, "CHUNK_BYTES", chunk_bytes)
        recipe = weights.Recipe("output.weight", (301, 768), weights.Quant[quant])
        return b"".join(chunk.tobytes() for chunk in weights.tensor_chunks(recipe, seed=0))

    assert generated(3000) == generated(1 << 20)
