"""The outcome of a replay that is no verdict."""

from ...kernels.errors import SamebitError


class CannotJudge(SamebitError):
    """The record may be true or false: this model, or this record, does not allow a verdict."""
