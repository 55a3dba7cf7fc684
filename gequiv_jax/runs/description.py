"""The content of `config.json`, which is all that a run needs besides its weights."""

import csv
import dataclasses
from typing import Any

import msgspec

import gequiv_jax
from gequiv_jax import groups, tasks
from gequiv_jax.data import Dataset, Preprocessing, assembly, sources
from gequiv_jax.data.dataset import Source
from gequiv_jax.data.pixels import Reading
from gequiv_jax.data.targets import Request
from gequiv_jax.runs import migrations
from gequiv_jax.runs.config import Config

FORMAT_VERSION = 2


@dataclasses.dataclass(frozen=True)
class Description:
    """A run, but for its weights.

    Attributes:
        config: Its settings, with the defaults of its day filled in.
        model: Every argument of `models.create`, so that later defaults cannot change it.
        parameters: The number of trainable values.
        classes: The user's label for each class number.
        preprocessing: What its images go through.
        data_fingerprint: The checksum of its data set.
        cycles: The epoch at which each cycle of the learning rate ends. Raising `epochs` adds one.
        first_format: The format version that the run was started in.
        facts: What its task found in the training targets.
    """

    config: Config
    model: dict[str, Any]
    parameters: int
    classes: list[Any]
    preprocessing: Preprocessing
    data_fingerprint: str
    cycles: tuple[int, ...]
    first_format: int = FORMAT_VERSION
    facts: dict[str, Any] = dataclasses.field(default_factory=dict)

    def task(self) -> tasks.Task:
        """Its task."""
        return tasks.get(self.config.task, self.classes, self.facts)

    def to_json(self) -> dict[str, Any]:
        """What `from_json` reads."""
        versions = {"format_version": FORMAT_VERSION, "gequiv_jax_version": gequiv_jax.__version__}
        return versions | dataclasses.asdict(self) | {"config": self.config.settings()}

    @classmethod
    def from_json(cls, stored: Any) -> Description:
        """Reads a description of this or any earlier format."""
        version = stored.get("format_version") if isinstance(stored, dict) else None
        if version is None:
            raise ValueError("it is not ours, so this is not a run folder")
        if version not in range(1, FORMAT_VERSION + 1):
            raise ValueError(
                f"it has format version {version}, and this release reads up to {FORMAT_VERSION}. "
                "Upgrade gequiv_jax"
            )
        try:
            stored = migrations.description_from_1(stored) if version == 1 else stored
            return msgspec.convert(stored, cls)
        except (KeyError, TypeError, msgspec.ValidationError) as error:
            raise ValueError(f"it is damaged: {error}") from error


def read_source(config: Config, reading: Reading | None = None, training: bool = True) -> Source:
    """The files or arrays that a config names. A stored run has its own `reading`."""
    nodata = "auto" if config.nodata is None else str(config.nodata)
    group = groups.get(config.group or "z2")
    axes = "ZYX" if group.dims == 3 else config.axes
    cubes = group.mixed_axes == 3 if group.dims == 3 and group.order > 1 else None
    reading = reading or Reading(axes, config.read_as or "auto", nodata, config.relative, cubes)
    columns = tuple(next(csv.reader([config.label or ""], skipinitialspace=True)))
    request = Request(
        config.task, columns, config.split_by, config.masks, bool(config.as_classes), training
    )
    return sources.read(
        config.dataset or "", config.data_seed or 0, config.data_dir, reading, request
    )


def open_dataset(
    config: Config, stored: Description | None = None, source: Source | None = None
) -> Dataset:
    """The data set that a config names, split and preprocessed as for the `stored` run, if any."""
    return assembly.assemble(
        source or read_source(config, stored.preprocessing.reading if stored else None),
        assembly.Draw(
            config.data_seed or 0,
            config.validation_fraction,
            config.train_size,
            config.folds,
            config.fold,
        ),
        image_size=config.image_size,
        scale=config.scale,
        preprocessing=stored.preprocessing if stored else None,
        copies_together=stored is None or stored.first_format > 1,
    )
