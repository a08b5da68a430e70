"""The cache on disk, through pinned memory and the emulated GPU's stream."""

from contextlib import closing

from samebit.engine.core import Engine
from samebit.engine.options import EngineOptions
from samebit.engine.protocol import Job, Sampling
from samebit.engine.verify.probes import complete
from samebit.kernels.backend import LAYOUT_VERSION
from samebit.kernels.storage import digest
from tests.engine.disk_folders import private_cache, stored_files

HEAD, MATRIX = 4096, 4 * 128 * 128  # bytes


def test_a_restart_gives_the_bits_of_a_cold_read(generated, rocm, golden, tmp_path):
    sizes = {"context": 256, "parallel": 1, "batch_tokens": 16, "checkpoints": 4, "cache_disk": 2**26}
    options = EngineOptions(model=str(generated("tiny", True)), device="rocm", draft="mtp", **sizes)
    job = Job(prompt=list(range(300, 370)), max_tokens=3, sampling=Sampling(temperature=1), top_logprobs=2)
    replies = []
    with private_cache(tmp_path / "cache") as folder:
        for _ in range(2):
            with closing(Engine.start(options)) as engine:
                replies += complete(engine, [job])
    cold, restored = replies
    assert (cold.from_disk, restored.from_disk) == (0, 69) and restored.tokens == cold.tokens

    # If these differ and no other digest does, a kernel lays them out anew: raise LAYOUT_VERSION.
    (page,), (state,) = stored_files(folder, "pages"), folder.glob("states/*-69-*")
    laid_out = digest(page.read_bytes()[HEAD:], state.read_bytes()[HEAD : HEAD + MATRIX])
    golden.check("emulated-gfx1151", f"a page and a state in layout {LAYOUT_VERSION}", laid_out)
