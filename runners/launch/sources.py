"""A manifest's sources, on their way to the executor's compilers."""

from opgauge.base.errors import BadInput
from opgauge.kernel.manifest import Manifest
from opgauge.kernel.planner import Planner
from opgauge.kernel.source_tree import source_tree
from opgauge.ops.case import Case
from opgauge.runners.executor import cache
from opgauge.runners.executor.handle import Executor
from opgauge.wire.device import Device


def planner_for(executor: Executor, manifest: Manifest, case: Case, device: Device) -> Planner:
    """With the sources put where the child's compilers look for them."""
    folder = cache.source_folder(executor.settings.cache_dir, manifest.hash)
    cache.write_sources(folder, lambda: _writable_tree(manifest))
    return Planner(manifest, case, device)


def _writable_tree(manifest: Manifest) -> dict[str, bytes]:
    tree = source_tree(manifest)
    if any(other.startswith(f"{name}/") for name in tree for other in tree):
        raise BadInput("one name is used for both a file and a folder", "files")
    return tree
