"""What goes wrong with a request, in no dialect."""

from ...engine.protocol import ErrorKind, Output

# The status and code for a failed job. Any other kind is our fault: even a bad job passed our checks.
JOB_FAILURES: dict[ErrorKind | None, tuple[int, str]] = {
    "grammar": (400, "grammar_failed"),  # the same grammar would fail again, and SDKs retry a 500
    "shutting_down": (503, "not_ready"),
}


class RequestError(Exception):
    """The message is for the client. `param` is the field at fault."""

    def __init__(
        self, message: str, param: str | None = None, *, code: str | None = None, status: int = 400
    ) -> None:
        super().__init__(f"{param}: {message}" if param else message)
        self.param = param
        self.code = code
        self.status = status


class PromptTooLong(RequestError):
    """Keeps both sizes, for dialects that report them as numbers."""

    def __init__(self, message: str, param: str, tokens: int, context: int) -> None:
        super().__init__(message, code="context_length_exceeded")
        self.param = param
        self.tokens = tokens
        self.context = context


def job_failure(output: Output) -> RequestError:
    """For the last output of a job that failed or was cancelled."""
    status, code = JOB_FAILURES.get(output.error_kind, (500, "engine_error"))
    return RequestError(output.error or "the request was cancelled", code=code, status=status)
