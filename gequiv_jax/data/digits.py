"""Rotated digits: the 5,000 in the package, and rotated MNIST regenerated from MNIST."""

import importlib.resources

import numpy as np
from PIL import Image

from gequiv_jax.data.dataset import Part, Source


def rotate_randomly(images: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Turns each grey image `[H, W, 1]` by its own uniform angle, bilinearly."""
    angles = random.uniform(0, 360, len(images))
    turned = [
        Image.fromarray(image[..., 0]).rotate(angle, Image.Resampling.BILINEAR)
        for image, angle in zip(images, angles, strict=True)
    ]
    return np.array(turned)[..., None]


def upright_digits() -> tuple[np.ndarray, np.ndarray]:
    """The packaged MNIST digits `[5000, 28, 28, 1]`, 500 of each class, and their labels."""
    packaged = importlib.resources.files("gequiv_jax.data") / "mnist5k" / "digits.npz"
    with packaged.open("rb") as file, np.load(file) as arrays:
        return arrays["images"][..., None], arrays["labels"]


def _split_and_rotate(
    images: np.ndarray, labels: np.ndarray, sizes: tuple[int, int], seed: int, upright: bool = False
) -> dict[str, Part]:
    random = np.random.default_rng(seed)
    order = random.permutation(len(labels))
    train, test = order[: sizes[0]], order[sizes[0] : sum(sizes)]
    turned_test = rotate_randomly(images[test], random)
    turned_train = images[train] if upright else rotate_randomly(images[train], random)
    return {"train": Part(turned_train, labels[train]), "test": Part(turned_test, labels[test])}


def packaged_digits(seed: int) -> Source:
    """3,600 training, 400 validation and 1,000 test digits, split and then rotated."""
    return Source(_split_and_rotate(*upright_digits(), (4000, 1000), seed), tail=0.1)


def rotated_mnist(
    mnist: Source, seed: int, upright_training: bool = False, test_size: int = 50_000
) -> Source:
    """10,000 training, 2,000 validation and 50,000 test digits, drawn from all of MNIST."""
    parts = mnist.parts.values()
    labels = np.concatenate([part.labels for part in parts]).astype(np.int64)
    images = np.array([part.image(i) for part in parts for i in range(len(part.labels))])
    if len(labels) < 62_000 or images.shape[1:] != (28, 28, 1):
        raise ValueError(f"Expected MNIST's 70,000 grey 28x28 digits, got shape {images.shape}.")
    return Source(
        _split_and_rotate(images, labels, (12_000, test_size), seed, upright_training), tail=1 / 6
    )
