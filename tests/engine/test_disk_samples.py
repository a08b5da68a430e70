"""What an earlier release left on disk is still restored. Never edit a sample.

A new FORMAT must go on reading the old one's files. A new arithmetic or layout cannot use them, and needs a
sample of its own, which `python -m tests.engine.test_disk_samples` writes.
"""

import shutil
import tempfile
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

from msgspec.structs import replace

from samebit.engine.cache.disk.entry import FORMAT
from samebit.engine.core import Engine
from samebit.engine.files.synthetic import SHAPES, ModelShape, write_model
from samebit.engine.options import EngineOptions
from samebit.engine.protocol import Job, Sampling
from samebit.engine.verify.probes import complete
from samebit.kernels.arithmetic import ARITHMETIC_VERSION
from samebit.kernels.backend import LAYOUT_VERSION
from samebit.kernels.cpu.backend import CpuBackend
from tests.engine.disk_folders import private_cache, stored_files

SAMPLES = Path(__file__).with_name("disk_samples")
BITS = f"arithmetic{ARITHMETIC_VERSION}-layout{LAYOUT_VERSION}"
SHAPE = ModelShape(4, 256, 256, 2, 1, 1, 2, tied=True, vocab=1024)
PROMPT = list(range(300, 390))
STORED = 70


def smallest_engine(folder):
    with patch.dict(SHAPES, smallest=SHAPE):
        write_model("smallest", folder / "model.gguf")
    options = EngineOptions(
        model=str(folder / "model.gguf"),
        context=128,
        parallel=1,
        key_type="q8_0",
        draft_max=2,
        cache_disk=2**24,
    )
    return closing(Engine.start(options, CpuBackend(1, "portable")))  # the route that every processor has


def test_each_sample_of_these_bits_is_restored(tmp_path):
    samples = sorted(SAMPLES.glob(f"format*-{BITS}"))
    assert SAMPLES / f"format{FORMAT}-{BITS}" in samples
    job = Job(prompt=PROMPT, max_tokens=6, sampling=Sampling(temperature=1), top_logprobs=3, record=True)
    for sample in samples:
        with private_cache(tmp_path / sample.name) as folder:
            shutil.copytree(sample, folder)
            with smallest_engine(tmp_path) as engine:
                got, cold = (complete(engine, [replace(job, use_cache=use)])[0] for use in (True, False))
        assert got.from_disk == STORED and got.tokens == cold.tokens
        assert [(span.end, span.kind) for span in got.spans[0].computed_by] == [(STORED, "prefill")]


def record():
    with tempfile.TemporaryDirectory() as scratch, private_cache(Path(scratch)) as folder:
        with smallest_engine(Path(scratch)) as engine:
            complete(engine, [Job(prompt=PROMPT[:STORED], max_tokens=1)])
        for path in [*stored_files(folder, "pages"), *folder.glob(f"states/*-{STORED}-*")]:
            target = SAMPLES / f"format{FORMAT}-{BITS}" / path.relative_to(folder)
            target.parent.mkdir(parents=True)
            shutil.copyfile(path, target)


if __name__ == "__main__":
    record()
