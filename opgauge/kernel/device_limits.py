"""The limits of a device, which every plan keeps to."""

from opgauge.base.models import Answer


class Limits(Answer):
    """What a launch may ask for. A manifest reads each as `device.NAME`."""

    max_local_size: int
    """Threads in one work group."""
    max_local_dims: tuple[int, int, int]
    max_groups: tuple[int, int, int]
    max_threads: int = 0
    """Along each dimension of a grid; 0 where only the groups are limited."""
    local_memory: int
    max_buffer: int
    """Bytes in one tensor."""
    memory: int
    subgroup_size: int
    """The threads of a subgroup, warp or wave; 0 where the API does not say."""
    compute_units: int
    """0 where the API does not say."""
    cache_bytes: int
    """The last-level cache as reported, which can be far too low; 0 where unknown."""
    max_image_size: tuple[int, int] = (0, 0)
    """The width and height of a 2D image, in texels; 0 on a device without images."""

    def most_groups(self, axis: int, local_size: int) -> int:
        groups = self.max_groups[axis]
        return min(groups, self.max_threads // local_size) if self.max_threads else groups
