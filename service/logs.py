"""The service's log, on stderr. Facts given as `extra` become fields."""

import json
import logging
from datetime import UTC, datetime
from typing import Any

from opgauge.service.settings import Settings

_NOT_FACTS = {*vars(logging.makeLogRecord({})), "message", "color_message"}


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        head = {"time": time, "level": record.levelname.lower(), "message": record.getMessage()}
        facts: dict[str, Any] = {k: v for k, v in vars(record).items() if k not in _NOT_FACTS}
        trace = {"exception": self.formatException(record.exc_info)} if record.exc_info else {}
        if self._as_json:
            return json.dumps(head | {"logger": record.name} | facts | trace, default=str)
        # As JSON, a user's text can neither break the line nor drive the terminal.
        pairs = (f"{name}={json.dumps(value, default=str)}" for name, value in facts.items())
        return "\n".join([" ".join([*head.values(), *pairs]), *trace.values()])


def configure(settings: Settings) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json=settings.log_format == "json"))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("opgauge").setLevel(settings.log_level.upper())
