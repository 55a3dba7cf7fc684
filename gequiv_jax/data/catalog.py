"""Image classification sets from TensorFlow Datasets."""

import importlib.util
from typing import Any

import numpy as np

from gequiv_jax.data.dataset import Part, Source
from gequiv_jax.data.decoding import standard_type

_ALIASES = {"svhn": "svhn_cropped"}
# Castro et al. tune on the last fifth of these training sets.
_TAILS = {"cifar10": 0.2, "cifar100": 0.2, "svhn_cropped": 0.2}


def _builder(name: str, data_dir: str | None) -> Any:
    """A prepared set, read with no network; otherwise TFDS downloads and prepares it."""
    import tensorflow_datasets as tfds
    from tensorflow_datasets.core import read_only_builder, registered

    parsed, options = tfds.core.naming.parse_builder_name_kwargs(name)
    try:
        return read_only_builder.builder_from_files(name, data_dir=data_dir)
    except registered.DatasetNotFoundError:
        pass
    try:
        kind = registered.imported_builder_cls(str(parsed))
    except registered.DatasetNotFoundError:
        raise ValueError(f"{name!r} is not a file, a folder or a TFDS data set.") from None
    if importlib.util.find_spec("tensorflow") is None:
        raise ValueError(
            f"Preparing {name} needs TensorFlow, once. Install it with: pip install tensorflow "
            '(or, in a clone of this project, pip install ".[tfds]").'
        )
    import tensorflow as tf

    tf.config.set_visible_devices([], "GPU")
    builder = kind(data_dir=data_dir, file_format="array_record", **options)
    try:
        builder.download_and_prepare(
            download_config=tfds.download.DownloadConfig(try_download_gcs=False)
        )
    except tfds.download.DownloadError as error:
        raise OSError(f"Cannot download {name}: {error}") from error
    return builder


def _part(builder: Any, split: str, image: str, label: str) -> Part:
    import tensorflow_datasets as tfds

    decoded = builder.as_data_source(split=split)
    skip = {image: tfds.decode.SkipDecoding()}
    records = builder.as_data_source(split=split, decoders=skip)
    # TFDS shuffles what it prepares. Sets with an "id", as CIFAR has, get their order back.
    ids, labels = zip(*((r.get("id", 0), r[label]) for r in records), strict=True)
    order = np.argsort(ids, kind="stable")
    numbers, names = np.array(labels)[order], builder.info.features[label].names
    if (numbers < 0).any():  # labels are withheld
        order, numbers = order[:0], numbers[:0]
    numbered = names == [str(i) for i in range(len(names))] or len(set(names)) < len(names)
    return Part(
        lambda row: standard_type(np.atleast_3d(decoded[int(order[row])][image])),
        numbers if numbered else np.array(names)[numbers],
    )


def read_tfds(name: str, data_dir: str | None = None) -> Source:
    """The labelled "train", "validation" and "test" splits of a TFDS set."""
    name = _ALIASES.get(name, name)
    builder = _builder(name, data_dir)
    info = builder.info
    image, label = info.supervised_keys or ("image", "label")
    if (
        not {image, label} <= set(info.features.keys())
        or not hasattr(info.features[label], "names")
        or "train" not in info.splits
    ):
        raise ValueError(f"{name} is not an image classification set with a training split.")
    parts = {
        s: _part(builder, s, image, label)
        for s in ("train", "validation", "test")
        if s in info.splits
    }
    return Source({s: part for s, part in parts.items() if len(part.labels)}, _TAILS.get(name))
