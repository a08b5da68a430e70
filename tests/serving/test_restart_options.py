"""Whatever flags the first engine started with, the next must be able to keep its limits."""

from hypothesis import assume, example, given, settings
from hypothesis import strategies as st
from msgspec.structs import asdict

from samebit.engine.options import EngineOptions
from samebit.kernels.errors import SamebitError
from samebit.server.serving.supervisor import keeping_limits
from tests.engine.test_memory_plan import GIB, plan

FLAGS = {
    "context": st.integers(1, 300_000),
    "parallel": st.integers(1, 64),
    "cache_memory": st.integers(GIB // 4, 40 * GIB),
    "cache_tokens": st.integers(1, 300_000),
    "checkpoints": st.integers(0, 64),
}


@settings(max_examples=50)
@given(st.integers(18 * GIB, 100 * GIB), st.booleans(), st.fixed_dictionaries({}, optional=FLAGS))
@example(80 * GIB, False, {"cache_tokens": 1000})
def test_a_restart_fits_where_the_first_start_did(free, shared, flags):
    try:
        first = plan(free, shared, **flags)
    except SamebitError:
        assume(False)
    options = asdict(keeping_limits(EngineOptions(model="", **flags), first.context, first.parallel))
    again = plan(free, shared, **{name: options[name] for name in FLAGS})
    assert (again.context, again.parallel) == (first.context, first.parallel)
