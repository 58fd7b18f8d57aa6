from pathlib import Path

import pytest

from opgauge.runners.executor.cache import without_folders


@pytest.mark.parametrize("start", ["/home/me/.cache/", "me/.cache/", ".cache/", ""])
def test_a_log_names_sources_as_their_manifest_does(start):
    log = f"At line 5 of {start}sources/ec8605e9b5e6810b/sources/norm/rows.cl"
    assert without_folders(Path("/home/me/.cache"), log) == "At line 5 of sources/norm/rows.cl"
