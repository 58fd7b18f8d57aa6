"""How a service is set up. Each field has a variable, such as OPGAUGE_DATA_DIR for `data_dir`."""

from pathlib import Path
from typing import Annotated, Any, Literal

from platformdirs import user_data_path
from pydantic import AfterValidator, Field
from pydantic_settings import BaseSettings, SettingsConfigDict

from opgauge.base.models import AnyLetterCase
from opgauge.base.secrets import secret


def _secret(variable: str) -> Any:
    return Field(default_factory=lambda: secret(variable), repr=False)


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="OPGAUGE_", env_ignore_empty=True, frozen=True)

    data_dir: Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())] = Field(
        default_factory=lambda: user_data_path("opgauge")
    )
    """Holds the embedded store."""
    database: str | None = _secret("OPGAUGE_DATABASE")
    """A postgresql:// or sqlite:/// URL. Left out, a SQLite file in `data_dir`."""
    broker: str | None = _secret("OPGAUGE_BROKER")
    """RabbitMQ's amqp:// URL. With it, remote workers run the tasks."""
    worker_broker: str | None = _secret("OPGAUGE_WORKER_BROKER")
    """The broker's URL as workers are told it, where it differs from `broker`."""
    host: str = "127.0.0.1"
    port: int = Field(default=8642, ge=0, le=65_535)
    """0 takes any free port."""
    tls_cert: Path | None = None
    """A certificate chain in PEM. With it, the port serves HTTPS alone."""
    tls_key: Path | None = None
    allow_custom_code: bool = False
    """Whether the service's own devices run users' code once there are tokens."""
    log_level: Annotated[Literal["debug", "info", "warning", "error"], AnyLetterCase] = "info"
    log_format: Annotated[Literal["text", "json"], AnyLetterCase] = "text"
