"""How a service is set up. Each field has a variable, such as OPGAUGE_DATA_DIR for `data_dir`."""

from pathlib import Path
from typing import Annotated, Literal

from platformdirs import user_data_path
from pydantic import AfterValidator, Field
from pydantic_settings import BaseSettings, SettingsConfigDict

from opgauge.base.models import AnyLetterCase


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="OPGAUGE_", env_ignore_empty=True, frozen=True)

    data_dir: Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())] = Field(
        default_factory=lambda: user_data_path("opgauge")
    )
    """Holds the embedded store."""
    database: str | None = Field(default=None, repr=False)
    """A postgresql:// or sqlite:/// URL. Left out, a SQLite file in `data_dir`."""
    broker: str | None = Field(default=None, repr=False)
    """RabbitMQ's amqp:// URL. With it, remote workers run the tasks."""
    worker_broker: str | None = Field(default=None, repr=False)
    """The broker's URL as workers are told it, where it differs from `broker`."""
    host: str = "127.0.0.1"
    port: int = Field(default=8642, ge=0, le=65_535)
    """0 takes any free port."""
    allow_custom_code: bool = False
    """Whether the service's own devices run users' code once there are tokens."""
    log_level: Annotated[Literal["debug", "info", "warning", "error"], AnyLetterCase] = "info"
    log_format: Annotated[Literal["text", "json"], AnyLetterCase] = "text"
