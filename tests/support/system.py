import shutil

import pytest


def require(program):
    """The program's path. Without it the test is skipped, which CI counts as a failure."""
    return shutil.which(program) or pytest.skip(f"{program} is not installed")
