"""What goes wrong with a request, in no dialect."""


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
