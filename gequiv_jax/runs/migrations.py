"""What earlier format versions stored, as the current one has it."""

import json
from typing import Any

from flax import traverse_util

# Format 1 shrank larger files to this side, and kept no note of their size.
_SHRUNK_SIDE = 128


def description_from_1(stored: dict[str, Any]) -> dict[str, Any]:
    """Format 1 cropped images, knew no missing values, and read every unlabelled axis as bands."""
    config, preprocessing = stored["config"], stored["preprocessing"]
    *size, channels = preprocessing["shape"]
    read_as = "picture" if channels in (1, 3) else "bands"
    reading = {"axes": "stored", "read_as": read_as, "nodata": "none"}
    resized = config["image_size"] or min(size) == _SHRUNK_SIDE
    settings = {"task": "classify", "as_classes": True, "read_as": read_as, "nodata": "none"}
    settings["pretrained"] = "none"
    return stored | {
        "config": config | settings | {"model_options": json.loads(config["model_options"])},
        "preprocessing": preprocessing
        | {"fit": "cover", "reading": reading, "sides": (1, 10_000) if resized else None},
        "cycles": [config["epochs"]],
        "first_format": 1,
    }


def optimizer_from_1(numbered: dict[str, Any], params: dict[str, Any]) -> dict[str, Any]:
    """Format 1 numbered the leaves: AdamW's count, `mu` and `nu` or SGD's `trace`, and a count."""
    paths = ["/".join(path) for path in sorted(traverse_util.flatten_dict(params))]
    *leaves, count = (numbered[number] for number in sorted(numbered))
    kinds = ("trace",) if len(leaves) == len(paths) else ("mu", "nu")
    names = [f"{kind}/{path}" for kind in kinds for path in paths]
    return {"count": count, **dict(zip(names, leaves[-len(names) :], strict=True))}
