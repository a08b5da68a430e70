import functools

import gguf
import pytest
from gguf import GGMLQuantizationType as TensorType

from samebit.engine.files.importer.convert import convert
from tests.encoders import seeded
from tests.files.rewriting import contents, floats, save, stored

# As llama.cpp's converter names nomic-bert's tensors.
NOMIC_NAMES = {
    "embeddings.word_embeddings": "token_embd",
    "embeddings.token_type_embeddings": "token_types",
    "emb_ln": "token_embd_norm",
    "encoder.layers": "blk",
    "attn.Wqkv": "attn_qkv",
    "attn.out_proj": "attn_output",
    "mlp.fc11": "ffn_up",
    "mlp.fc12": "ffn_gate",
    "mlp.fc2": "ffn_down",
    "norm1": "attn_output_norm",
    "norm2": "layer_output_norm",
}


def write_nomic(path, bert, kind):
    """It has the settings and the vocabulary of the seeded BERT."""
    metadata = {key.replace("bert.", "nomic-bert."): value for key, value in contents(bert)[0].items()}
    metadata |= {"general.architecture": "nomic-bert", "nomic-bert.rope.freq_base": seeded.ROPE_BASE}
    tensors = {}
    for name, values in seeded.weights("nomic-bert").items():
        name = functools.reduce(lambda text, pair: text.replace(*pair), NOMIC_NAMES.items(), name)
        exact = values.ndim == 1 or name == "token_types.weight"
        tensors[name] = (
            floats(name, values) if exact else stored(name, kind, values.shape, gguf.quantize(values, kind))
        )
    save(path, metadata, tensors)


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    """encoder(case, type) gives the path of a seeded encoder's GGUF file."""
    folder = tmp_path_factory.mktemp("encoders")

    @functools.cache
    def write(case, kind="F16"):
        path = folder / f"{case}-{kind}.gguf"
        if case == "nomic-bert":
            write_nomic(path, write("bert"), TensorType[kind])
        else:
            convert(seeded.write_checkpoint(folder / case, case), path, TensorType[kind])
        return path

    return write
