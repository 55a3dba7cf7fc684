"""Random changes to a batch, made on the device inside the training step."""

from collections.abc import Sequence
from typing import Literal, get_args

import jax
import jax.numpy as jnp
from jax import Array, lax

from gequiv_jax import groups
from gequiv_jax.ops.fields import example_keys

Augmentation = Literal["crop", "flip", "rotate", "affine", "elastic", "recenter", "brightness"]
AUGMENTATIONS = get_args(Augmentation)
CROP_PADDING = 4
# Deviations: of the entries of the linear map, and of displacements as a share of the side.
AFFINE_STRETCH, AFFINE_SHIFT, ELASTIC_SHIFT = 0.06, 0.02, 0.04
# The greatest factor for the contrast, and the greatest shift of the values.
CONTRAST, BRIGHTNESS_SHIFT = 2.5, 0.2


def _center_of_brightness(image: Array, pixels: Array, darkest: Array) -> Array:
    mass = (image - darkest).sum(-1).reshape(-1, *image.shape[-3:-1]).sum(0)
    return (mass * pixels).sum((1, 2), keepdims=True) / jnp.maximum(mass.sum(), 1e-6)


def _warp(key: Array, image: Array, kinds: Sequence[str]) -> Array:
    """Rotation, stretch and elastic bending, with one interpolation for all three."""
    size, keys = image.shape[-3:-1], jax.random.split(key, 3)
    pixels = jnp.stack(jnp.meshgrid(*(jnp.arange(n) - (n - 1) / 2 for n in size), indexing="ij"))
    grid = pixels
    if "elastic" in kinds:
        bends = jax.image.resize(jax.random.normal(keys[0], (2, 5, 5)), (2, *size), "cubic")
        # The strength varies, so that training also sees images that are hardly bent.
        strength = jax.random.uniform(jax.random.fold_in(keys[0], 1), maxval=ELASTIC_SHIFT)
        grid += strength * min(size) * bends
    if "affine" in kinds:
        a, b, shift = jax.random.normal(keys[1], (3, 2, 1, 1))
        grid += AFFINE_STRETCH * (a * grid[0] + b * grid[1]) + AFFINE_SHIFT * min(size) * shift
    angle = jax.random.uniform(keys[2], maxval=2 * jnp.pi) if "rotate" in kinds else 0.0
    cos, sin = jnp.cos(angle), jnp.sin(angle)

    def turned(points: Array) -> tuple[Array, Array]:
        return cos * points[0] + sin * points[1], cos * points[1] - sin * points[0]

    rows, columns = turned(grid)
    if "recenter" in kinds:
        trial = groups.warp(image, rows, columns, "reflect")
        old, new = (
            _center_of_brightness(x, pixels, image.min(range(image.ndim - 1)))
            for x in (image, trial)
        )
        down, right = turned(new)
        rows, columns = rows + down - old[0], columns + right - old[1]
    return groups.warp(image, rows, columns, "reflect").astype(image.dtype)


def augment(
    key: Array, images: Array, kinds: Sequence[Augmentation], axis_name: str | None = None
) -> Array:
    """Changes each image at random, in a way that can run under `jax.jit`.

    Args:
        key: A random key. An image's draw depends on it and on the image's place alone.
        images: Normalised images `[N, H, W, C]`, or volumes, whose slices all warp alike.
        kinds: "crop" pads by 4 zeros and crops back, "flip" mirrors left and right, "rotate" turns
            by any angle, "affine" stretches and shifts slightly, and "elastic" bends slightly.
            "recenter" undoes the shift of the centre of brightness that those two cause, for
            subjects that come centred. "brightness" scales and shifts the values.
        axis_name: The mapped axis of devices, so that the draws do not depend on their number.

    Returns:
        `[N, H, W, C]`.
    """
    if unknown := set(kinds) - set(AUGMENTATIONS):
        raise ValueError(f"Expected augmentations among {', '.join(AUGMENTATIONS)}, got {unknown}.")

    def one(key: Array, image: Array) -> Array:
        keys = jax.random.split(key, 3)
        if {"rotate", "affine", "elastic"} & set(kinds):
            image = _warp(keys[0], image, kinds)
        if "crop" in kinds:
            dims = image.ndim - 1
            corner = jax.random.randint(keys[1], (dims,), 0, 2 * CROP_PADDING + 1)
            padded = jnp.pad(image, [(CROP_PADDING,) * 2] * dims + [(0, 0)])
            image = lax.dynamic_slice(padded, (*corner, 0 * corner[0]), image.shape)
        if "flip" in kinds:
            image = jnp.where(jax.random.bernoulli(keys[2]), image[..., ::-1, :], image)
        if "brightness" in kinds:
            gain, shift = jax.random.uniform(jax.random.fold_in(key, 3), (2,), image.dtype, -1, 1)
            image = image * CONTRAST**gain + BRIGHTNESS_SHIFT * shift
        return image

    return jax.vmap(one)(example_keys(key, len(images), axis_name), images) if kinds else images
