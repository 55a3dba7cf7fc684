"""The settings of a run. The command's flags are made from these fields."""

import dataclasses
import json
import math
from typing import Any

# Settings that say where the data lies or how it is held, and do not change the result.
LOCATION_FIELDS = "dataset", "data_dir", "memory_gb"


def _setting(
    default: Any, text: str, *choices: str, low: float | None = None, below: float = math.inf
) -> Any:
    return dataclasses.field(
        default=default, metadata={"help": text, "choices": choices, "range": (low, below)}
    )


@dataclasses.dataclass(frozen=True)
class Config:
    """Everything that decides a run's result. A setting left at None is chosen to suit the data."""

    dataset: str = _setting("", "folder, .npz or TFDS name (default: packaged rotated digits)")
    data_dir: str | None = _setting(None, "where TFDS keeps its data")
    data_seed: int = _setting(0, "seed of the splits, and of the digits' angles", low=0)
    validation_fraction: float | None = _setting(
        None, "share of training data to validate on", low=0, below=1
    )
    train_size: int | None = _setting(None, "train on about this many examples", low=2)
    image_size: int | None = _setting(None, "scale the shorter side to this", low=1, below=4097)
    memory_gb: float = _setting(2.0, "stream images that need more memory than this", low=0)
    augment: str | None = _setting(
        None, "none, or some of crop,flip,rotate,affine,elastic,recenter"
    )

    model: str | None = _setting(None, "gcnn, ringnet, allcnn, vgg19, resnet10/18/50, wide_resnet")
    group: str = _setting("p4", "z2 (plain), p4, p4m, cN or dN")
    width: float | None = _setting(None, "multiplies the fields of every layer", low=0)
    readout: str | None = _setting(
        None, "cohen, mean, max, zernike, pseudo_zernike, fourier_mellin"
    )
    order: int | None = _setting(None, "highest order of the moments", low=0)
    disk: str = _setting("outer", "disk of the moments", "outer", "inner")
    central: bool = _setting(False, "take moments about each field's centroid")
    dropout: float | None = _setting(None, "replaces the model's dropout rate", low=0, below=1)
    model_options: str = _setting("{}", "other fields of the model, as JSON")
    strategy: str | None = _setting(
        None, "prior on vgg19", "baseline", "hard", "decay", "align", "comp", "fixed", "learn"
    )
    penalty_weight: float | None = _setting(None, "the strategy's lambda", low=0)
    blocks: int = _setting(2, "blocks under the prior, 1 to 5", low=1, below=6)

    epochs: int | None = _setting(None, "passes over the training data", low=1)
    batch_size: int | None = _setting(None, "examples in a step, over all devices", low=1)
    optimizer: str | None = _setting(None, "optimiser; sgd has momentum", "adamw", "sgd")
    learning_rate: float | None = _setting(None, "peak learning rate", low=0)
    schedule: str = _setting("cosine", "learning rate schedule", "cosine", "constant", "steps")
    momentum: float = _setting(0.9, "momentum of either optimiser", low=0, below=1)
    weight_decay: float | None = _setting(None, "decay of the kernels", low=0)
    label_smoothing: float = _setting(
        0.0, "share of each label spread over the classes", low=0, below=1
    )
    dtype: str = _setting("float32", "type of the activations in training", "float32", "bfloat16")
    seed: int = _setting(
        0, "seed of the weights, order, augmentation and dropout", low=0, below=2**31
    )

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value, choices = getattr(self, field.name), field.metadata["choices"]
            low, below = field.metadata["range"]
            if value is None:
                continue
            if choices and value not in choices:
                raise ValueError(
                    f"Expected {field.name} among {', '.join(choices)}, got {value!r}."
                )
            if low is not None and not low <= value < below:
                limit = f"at least {low}" + (f" and below {below}" if below < math.inf else "")
                kind = "negative " if value < 0 else ""
                raise ValueError(
                    f"Expected {field.name} to be {limit}, got the {kind}value {value}."
                )
        if self.penalty_weight and self.strategy in (None, "baseline", "hard"):
            raise ValueError(
                f"penalty_weight needs a soft strategy, got {self.strategy or 'none'}."
            )
        self.options()

    def options(self) -> dict[str, Any]:
        """`model_options`, parsed."""
        try:
            return dict(json.loads(self.model_options))
        except (ValueError, TypeError):
            raise ValueError(
                """Expected model_options as JSON, like '{"hidden": 64}', """
                f"got {self.model_options!r}."
            ) from None

    def augmentations(self) -> tuple[str, ...]:
        """`augment`, parsed."""
        kinds = (kind.strip() for kind in (self.augment or "").split(","))
        return tuple(kind for kind in kinds if kind not in ("", "none"))
