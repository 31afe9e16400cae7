"""Keeping the C allocator from handing every batch of images back to the kernel."""

import numpy as np

_BLOCK_BYTES = 30 * 2**20  # glibc ignores blocks above 32 MiB


def reuse_freed_memory() -> None:
    """Allocate and free one large block, without touching it.

    glibc keeps up to twice as much freed memory as the largest block that it has seen freed (see M_MMAP_THRESHOLD in
    `man mallopt`). Without this, each update of a convolutional network faults its few megabytes in again, which
    can take a third of the time of training. Other allocators are unaffected.
    """
    np.empty(_BLOCK_BYTES, np.uint8)
