"""A lab worker's settings. Each is read from `OPGAUGE_<NAME>`."""

from pydantic import Field
from pydantic_settings import BaseSettings, SettingsConfigDict


class LabSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="OPGAUGE_", env_ignore_empty=True, frozen=True)

    allow_custom_code: bool = False
    task_limit_s: float = Field(default=1_500, gt=0)
    """The longest that a task is held. Keep it five minutes under RabbitMQ's `consumer_timeout`."""
