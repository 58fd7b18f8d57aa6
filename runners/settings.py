"""A worker's settings. Each is read from `OPGAUGE_<NAME>`."""

import os
import tempfile
from pathlib import Path
from typing import Annotated

from platformdirs import user_cache_path
from pydantic import BeforeValidator, Field
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from opgauge.base.limits import MIB


def _most_of_memory_mb() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") * 3 // 4 // MIB


def _folders(given: object) -> object:
    if isinstance(given, str):
        return [Path(name).expanduser() for name in given.split(os.pathsep) if name]
    return given


class RunnerSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="OPGAUGE_", env_ignore_empty=True, frozen=True)

    cache_dir: Path = Field(default_factory=lambda: user_cache_path("opgauge"))
    """Sources and compiled programs. Safe to delete while no worker runs."""
    lock_dir: Path = Field(default_factory=lambda: Path(tempfile.gettempdir(), "opgauge-locks"))
    """Workers that share it take turns on each processor."""
    sandbox: bool = True
    """Confine the code that comes through a service."""
    sandbox_read: Annotated[list[Path], NoDecode, BeforeValidator(_folders)] = []
    """Further folders that such code may read, separated as in PATH."""
    sandbox_hide: Annotated[list[Path], NoDecode, BeforeValidator(_folders)] = []
    """Files and folders that it may not read, although they lie in a folder that it may."""
    executor_memory_mb: int = Field(default_factory=_most_of_memory_mb, gt=0)
    compile_timeout_s: float = Field(default=180, gt=0)
    vulkan_validation: bool = False
    """Run every Vulkan case under the validation layer, and fail it on any message."""
