"""Data sets: reading them, splitting them, and preparing their images."""

from gequiv_jax.data.augmentation import AUGMENTATIONS, augment
from gequiv_jax.data.dataset import Dataset, Split
from gequiv_jax.data.decoding import read_image
from gequiv_jax.data.preprocessing import Preprocessing
from gequiv_jax.data.sources import load

__all__ = ["AUGMENTATIONS", "Dataset", "Preprocessing", "Split", "augment", "load", "read_image"]
