"""The tuned backend. XLA's CPU convolution is slow and its matrix product is fast, so this one
turns convolutions into matrix products.

Glossary:
    tile: A small block of output pixels that is computed together, from one patch of the input.
    patch: The input pixels that a tile reads.
    point: One product of a fast (Toom-Cook, or Winograd) algorithm. A patch and the kernel are
        both transformed to points, multiplied point by point, and decoded to a tile.
    strip: A row of tiles in one image. Strips are counted through the batch.
    slab: The slices of a volume that make one tile along its depth.
    chunk: What one pass of a loop takes, sized for the cache: strips within a convolution, or
        images within `in_chunks`.
    lane: One of the chunks that run side by side, each on its own core.
    round: One pass of the loop, with a chunk in each lane.
    plan: The choice of tile, algorithm and chunks for a layer's shapes.
    route: The code that computes a chunk: from patches; from patches through the group's Fourier
        transform; from points; or for a wide layer (one whose transformed kernel would not fit the
        cache) a row of points at a time.
    fence: A step that changes no value, but keeps XLA from fusing or reordering work across it.
    pullback: The map from the output's gradient to those of the input and the kernel.

A tile mixes all the pixels of its patch. So a NaN or an infinity spreads to the whole tile, and to
any other that reads it: a few pixels further than the kernel reaches. A huge value likewise leaves
its rounding error in those neighbours. Neither reaches another image. `gx.backend("xla")` keeps
both within the kernel's reach.
"""

from gequiv_jax.backends.cpu.fences import apart
from gequiv_jax.backends.cpu.loops import chunk_size, in_chunks, iterate, without_dead_code
from gequiv_jax.backends.cpu.norm import batch_statistics, scale_and_shift
from gequiv_jax.backends.cpu.primitives import convolve
from gequiv_jax.backends.cpu.staging import stage

__all__ = [
    "apart", "batch_statistics", "chunk_size", "convolve", "in_chunks", "iterate",
    "scale_and_shift", "stage", "without_dead_code",
]  # fmt: skip
