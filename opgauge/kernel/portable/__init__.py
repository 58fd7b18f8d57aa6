"""The prelude that lets one source compile as OpenCL C, GLSL and HIP. portable.h describes it."""

from pathlib import Path

FILES = {path.name: path.read_text() for path in sorted(Path(__file__).parent.glob("*.h"))}
"""To merge into a manifest's `files`."""
