"""Why the scheduler turns a request away. The app answers these in the route's dialect."""


class Refused(Exception):
    status: int
    code: str
    retry_after = 1  # seconds


class NotReady(Refused):
    """The model is still loading, or the server is shutting down."""

    status = 503
    code = "not_ready"


class QueueFull(Refused):
    status = 429
    code = "queue_full"
