"""Pure functions on images `[..., H, W, C]` and feature maps `[..., H, W, G, C]`.

With a group of volumes, `[H, W]` stands for `[D, H, W]`.
"""

from gequiv_jax.ops.conv import (
    conv,
    conv_transpose,
    depthwise_conv,
    group_conv,
    group_conv_transpose,
    lifting_conv,
)
from gequiv_jax.ops.fields import dropout, group_pool, merge_group, restrict, split_group
from gequiv_jax.ops.kernels import expand_kernel, kernel_copies
from gequiv_jax.ops.norm import batch_statistics, group_normalize, scale_and_shift
from gequiv_jax.ops.pool import avg_pool, blur_pool, max_pool
from gequiv_jax.ops.spatial import disk_mask, resize
from gequiv_jax.ops.vectors import from_vectors, to_vectors
from gequiv_jax.ops.views import canonical_view, random_view

__all__ = [
    "avg_pool", "batch_statistics", "blur_pool", "canonical_view", "conv", "conv_transpose",
    "depthwise_conv", "disk_mask", "dropout", "expand_kernel", "from_vectors", "group_conv",
    "group_conv_transpose", "group_normalize", "group_pool", "kernel_copies", "lifting_conv",
    "max_pool", "merge_group", "random_view", "resize", "restrict", "scale_and_shift",
    "split_group", "to_vectors",
]  # fmt: skip
