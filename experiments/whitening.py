"""ZCA whitening that commutes with turns and mirrors."""

import dataclasses

import numpy as np

from gequiv_jax import data, groups


def whitened(dataset: data.Dataset) -> data.Dataset:
    """Whitens square images with the training mean and covariance, averaged over p4m."""
    shape = dataset.preprocessing.shape
    pixels = np.arange(np.prod(shape)).reshape(shape)
    orbit = [np.ravel(moved) for moved in groups.orbit(pixels, "p4m")]

    def flat(split: data.Split) -> np.ndarray:
        return split.take()[0].reshape(len(split), pixels.size).astype(np.float32)

    train = flat(dataset.train)
    mean = train.mean(0, np.float64)[orbit].mean(0).astype(np.float32)
    train -= mean
    products = (train.T @ train).astype(np.float64) / len(train)
    variances, axes = np.linalg.eigh(sum(products[np.ix_(o, o)] for o in orbit) / len(orbit))
    gains = (variances + 0.1 * variances.mean()) ** -0.5
    matrix = (axes * gains @ axes.T / np.sqrt((variances * gains**2).mean())).astype(np.float32)

    def whiten(split: data.Split) -> data.Split:
        images = ((flat(split) - mean) @ matrix).reshape(-1, *shape)
        return data.Split(images, np.arange(len(split)), split.labels)

    splits = {name: whiten(getattr(dataset, name)) for name in ("train", "validation", "test")}
    identity = data.Preprocessing(shape, "float32", None)
    return dataclasses.replace(dataset, **splits, preprocessing=identity)
