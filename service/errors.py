"""Why the service refuses a request. `BadInput` and `NothingToRun` come from the core."""

from typing import ClassVar

from opgauge.base.errors import OpgaugeError
from opgauge.wire.api import ErrorCode


class Refusal(OpgaugeError):
    status: ClassVar[int]
    code: ClassVar[ErrorCode]


class Unauthorized(Refusal):
    status, code = 401, "unauthorized"


class Forbidden(Refusal):
    status, code = 403, "forbidden"


class NotFound(Refusal):
    status, code = 404, "not_found"

    def __init__(self, noun: str, name: object) -> None:
        super().__init__(f"there is no {noun} {str(name)[:100]!r}")


class Conflict(Refusal):
    status, code = 409, "conflict"


class TooLarge(Refusal):
    status, code = 413, "too_large"


class TooManyJobs(Refusal):
    status, code = 429, "too_many_jobs"


class Unavailable(Refusal):
    """The database cannot be reached or written just now."""

    status, code = 503, "unavailable"

    def __init__(self, message: str, summary: str = "the database is unavailable") -> None:
        super().__init__(message)
        self.summary = summary
        """For any client to see: it names no host, user or path."""
