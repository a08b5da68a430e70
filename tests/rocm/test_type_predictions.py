"""Every type is predicted to decode as fast as memory can bring its bytes."""

import pytest

from samebit.kernels.gpu.matmul.layout import tile_row_bytes
from samebit.kernels.gpu.matmul.operand import BLOCK
from samebit.kernels.memory import FLOAT_TYPES, TENSOR_TYPES, TensorType
from tests.rocm.cost.constants import CENTRAL
from tests.rocm.cost.device import CountingDevice
from tests.rocm.cost.figures import ALLOWED_LOSS
from tests.rocm.cost.product import product_step
from tests.rocm.cost.surveyor import Surveyor

pytestmark = pytest.mark.slow
T, COLUMNS = TensorType, 4096
QUANTISED = [kind for kind in TENSOR_TYPES if kind not in FLOAT_TYPES]


def times_memorys_time(kind, rows, tokens):
    device = CountingDevice()
    (product,) = Surveyor(device, only="product").survey(*product_step(kind, rows, COLUMNS, tokens))
    device.clear()
    least = rows * COLUMNS // BLOCK * tile_row_bytes(kind) / CENTRAL.memory_bandwidth
    return (product.survey.seconds() - CENTRAL.launch_seconds) / least


@pytest.mark.parametrize("kind", QUANTISED, ids=lambda kind: kind.name)
def test_one_token_on_the_fewest_rows_that_fill_the_device(rocm, kind):
    assert 1 <= times_memorys_time(kind, 2560, 1) < 1 + ALLOWED_LOSS


@pytest.mark.parametrize(("kind", "tokens"), [(T.Q4_K, 1), (T.Q4_K, 8), (T.Q6_K, 8)])
def test_the_commonest_types_on_few_rows(rocm, kind, tokens):
    assert 1 <= times_memorys_time(kind, 1024, tokens) < 1 + ALLOWED_LOSS


@pytest.mark.parametrize(("kind", "tokens"), [(T.IQ1_M, 4), (T.IQ2_S, 8), (T.Q3_K, 8)])
def test_several_tokens_with_the_types_that_are_dearest_to_widen(rocm, kind, tokens):
    assert 1 <= times_memorys_time(kind, 10240, tokens) < 1 + ALLOWED_LOSS


@pytest.mark.parametrize("tokens", [8, 32])
def test_small_experts_with_a_token_or_two_each(rocm, tokens):
    device = CountingDevice()
    step = product_step(T.IQ2_XXS, 512, 2048, tokens, experts=256, used=8)
    first, _ = Surveyor(device, only="product").survey(*step)
    device.clear()
    assert first.survey.seconds() - CENTRAL.launch_seconds == pytest.approx(
        first.survey.memory_bytes / CENTRAL.memory_bandwidth, rel=ALLOWED_LOSS
    )
