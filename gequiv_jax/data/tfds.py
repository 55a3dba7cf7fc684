"""Image classification sets from TensorFlow Datasets."""

import importlib.util
from typing import Any

import imagecodecs
import numpy as np

from gequiv_jax.data.dataset import SPLITS, Part, Source
from gequiv_jax.data.decoding import decode
from gequiv_jax.data.pixels import Reading, standard
from gequiv_jax.data.splitting import role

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
            '"numpy<2.6" (or, in a clone of this project, pip install ".[tfds]").'
        )
    import tensorflow as tf

    tf.config.set_visible_devices([], "GPU")
    builder = kind(data_dir=data_dir, file_format="array_record", **options)
    try:
        builder.download_and_prepare(
            download_config=tfds.download.DownloadConfig(try_download_gcs=False)
        )
    except Exception as error:  # a missing manual download is an AssertionError, for one
        remedy = "Download it by other means, and give --dataset a folder or an .npz."
        if builder.MANUAL_DOWNLOAD_INSTRUCTIONS:
            remedy = "It needs a manual download, into downloads/manual of the data_dir: "
            remedy += builder.MANUAL_DOWNLOAD_INSTRUCTIONS
        raise OSError(f"TFDS cannot prepare {name}. {remedy} ({error})") from error
    return builder


def _part(builder: Any, split: str, image: str, label: str, reading: Reading) -> Part:
    import tensorflow_datasets as tfds

    # TFDS's own decoding gives a palette's indices for its colours, and cuts 16 bits to 8.
    records = builder.as_data_source(split=split, decoders={image: tfds.decode.SkipDecoding()})
    # TFDS shuffles what it prepares. Sets with an "id", as CIFAR has, get their order back.
    ids, labels = zip(*((r.get("id", 0), r[label]) for r in records), strict=True)
    order = np.argsort(ids, kind="stable")
    order = order[np.array(labels)[order] >= 0]  # a negative label is withheld
    numbers, names = np.array(labels)[order], builder.info.features[label].names
    numbered = names == [str(i) for i in range(len(names))] or len(set(names)) < len(names)

    def read(row: int) -> np.ndarray:
        stored = records[int(order[row])][image]
        if not isinstance(stored, bytes):
            return standard(np.atleast_3d(stored), reading.nodata)
        if builder.info.features[image].np_dtype == np.float32:  # stored as four bytes a pixel
            return standard(imagecodecs.png_decode(stored).view(np.float32), reading.nodata)
        return decode(stored, reading)

    return Part(read, numbers if numbered else np.array(names)[numbers])


def read_tfds(name: str, data_dir: str | None, reading: Reading) -> Source:
    """The labelled training, validation and test splits of a TFDS set."""
    name = _ALIASES.get(name, name)
    builder = _builder(name, data_dir)
    info = builder.info
    image, label = info.supervised_keys or ("image", "label")
    # Of several splits with one role, such as "test" and "test2", the shortest name wins.
    splits = {role(s): s for s in sorted(map(str, info.splits), key=len, reverse=True)}
    if (
        not {image, label} <= set(info.features.keys())
        or not hasattr(info.features[label], "names")
        or "train" not in splits
    ):
        raise ValueError(f"{name} is not an image classification set with a training split.")
    if "array_record" not in str(info.file_format).lower():
        raise ValueError(
            f"{builder.data_dir} was prepared as TFRecord files, which cannot be read in any "
            "order. Give another --data_dir, and it is prepared there as ArrayRecord."
        )
    found = {s: _part(builder, splits[s], image, label, reading) for s in SPLITS if s in splits}
    parts = {s: part for s, part in found.items() if len(part.labels)}
    unused = {s: n.num_examples for s, n in info.splits.items()}
    for s, part in parts.items():
        unused[splits[s]] -= len(part.labels)
    notes = [f"Passed over {n:,} images of the split {s}." for s, n in unused.items() if n]
    return Source(parts, _TAILS.get(name), reading, tuple(notes))
