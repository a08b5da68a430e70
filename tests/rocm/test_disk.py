"""The cache on disk, through pinned memory and the emulated GPU's stream."""

from contextlib import closing

from samebit.engine.core import Engine
from samebit.engine.options import EngineOptions
from samebit.engine.protocol import Job, Sampling
from samebit.engine.verify.probes import complete
from tests.engine.disk_folders import private_cache


def test_a_restart_gives_the_bits_of_a_cold_read(generated, rocm, tmp_path):
    sizes = {"context": 256, "parallel": 1, "batch_tokens": 16, "checkpoints": 4, "cache_disk": 2**26}
    options = EngineOptions(model=str(generated("tiny", True)), device="rocm", draft="mtp", **sizes)
    job = Job(prompt=list(range(300, 370)), max_tokens=3, sampling=Sampling(temperature=1), top_logprobs=2)
    replies = []
    with private_cache(tmp_path / "cache"):
        for _ in range(2):
            with closing(Engine.start(options)) as engine:
                replies += complete(engine, [job])
    cold, restored = replies
    assert (cold.from_disk, restored.from_disk) == (0, 69) and restored.tokens == cold.tokens
