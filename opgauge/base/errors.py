"""The errors that reach a user."""


class OpgaugeError(Exception):
    """Base of every error that opgauge raises on purpose."""


class BadInput(OpgaugeError, ValueError):
    """A job, manifest or file is wrong. `field` is the dotted path of the culprit, if known."""

    def __init__(self, message: str, field: str = "") -> None:
        super().__init__(f"{field}: {message}" if field else message)
        self.message = message
        self.field = field


class NothingToRun(OpgaugeError):
    """The input is fine, but no device can take it."""


class ServiceError(OpgaugeError):
    """The service is out of reach, or broken."""


class Unsupported(OpgaugeError):
    """The kernel declines the case, or the device has no room for it."""


class InterfaceMismatch(OpgaugeError, ValueError):
    """A program's parameters, bindings or entry point are not what its launch says."""
