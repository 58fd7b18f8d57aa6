"""The errors that reach a user, or cross between processes."""

_LONGEST_FIELD = 300
_LONGEST_LINE = 1_000
_LONGEST_MESSAGE = 20_000


class OpgaugeError(Exception):
    """Base of every error that opgauge raises on purpose."""


class BadInput(OpgaugeError, ValueError):
    """A job, manifest or file is wrong. `field` is the dotted path of the culprit, if known.
    Either may quote input of any length, so both are cut short here."""

    def __init__(self, message: str, field: str = "") -> None:
        lines = _shortened(message, _LONGEST_MESSAGE).split("\n")
        message = "\n".join(_shortened(line, _LONGEST_LINE) for line in lines)
        field = _shortened(field, _LONGEST_FIELD)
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


class HostFault(Exception):
    """The host kept a case from a verdict: a signal, a full disk, a device that does not open.
    The message names the cause."""


def _shortened(text: str, most: int) -> str:
    """The middle goes, since the cause often follows the quote."""
    kept = (most - 3) // 2
    return text if len(text) <= most else f"{text[:kept]}...{text[-kept:]}"
