from contextlib import contextmanager

import pytest

from samebit.kernels.errors import SamebitError


@contextmanager
def refused(pattern):
    """Expects one short line that matches the pattern."""
    with pytest.raises(SamebitError, match=pattern) as caught:
        yield caught
    assert len(str(caught.value).splitlines()) == 1
    assert len(str(caught.value)) < 600
