"""The flags of each command. Those of `train` come from the fields of the config."""

import typing
from collections.abc import Sequence
from typing import Any

from absl import flags

from gequiv_jax import fields
from gequiv_jax.runs.config import SETTINGS, USUAL, Config
from gequiv_jax.training.recipes import RECIPES

_DEFINERS: dict[type, Any] = {
    str: flags.DEFINE_string, int: flags.DEFINE_integer, float: flags.DEFINE_float,
    bool: flags.DEFINE_boolean, list: flags.DEFINE_multi_string,
}  # fmt: skip
Flag = tuple[str, type, str]


def _config_flags() -> list[Flag]:
    found = []
    for field in SETTINGS:
        first: Any = typing.get_args(field.type)[0]
        allowed = RECIPES if field.name == "recipe" else fields.choices(field.type)
        text = field.metadata["help"] + (f": {', '.join(allowed)}" if allowed else "")
        usual = "" if USUAL[field.name] in (None, "") else f" [{USUAL[field.name]}]"
        found.append((field.name, first if first in (int, float, bool) else str, text + usual))
    return found


_UNFINISHED: Flag = ("unfinished", bool, "use the latest checkpoint of a run that has not ended")
_VIEWS: Flag = (
    "views",
    str,
    "of a pretrained run: all, or the one canonical view, which is faster",
)
_FILES: Flag = ("input", list, "an image or a folder; may be repeated")
_INPUTS: list[Flag] = [
    (
        "scale",
        float,
        "factor from the images' values to training's; 1 takes them as they are",
    ),
    ("resize", bool, "accept images far larger or smaller than those of training"),
    ("axes", str, "where unlabelled bands lie: CYX, YXC; ZYX for volumes"),
    _UNFINISHED,
    _VIEWS,
]
COMMANDS: dict[str, tuple[str, list[Flag]]] = {
    "train": (
        "Train a model, or resume its run",
        [
            *_config_flags(),
            ("distributed", bool, "join the other hosts of a TPU pod or Slurm job"),
            ("coordinator", str, "or: HOST:PORT of the first host, with the next two flags"),
            ("num_processes", int, "the number of hosts"),
            ("process_id", int, "this host's number, from 0"),
        ],
    ),
    "evaluate": (
        "Report the scores, each test file's prediction, and the worst mistakes",
        [
            ("dataset", str, "other data to score: their test split, or all if they have none"),
            *_INPUTS,
        ],
    ),
    "predict": (
        "Label image files into a CSV, or write their masks",
        [
            _FILES,
            ("output", str, "the CSV to write, or the folder for masks"),
            ("tile", bool, "take each file for a scene, and label its tiles"),
            ("probabilities", bool, "add every class's probability"),
            ("heatmaps", str, "a folder for pictures of what each prediction rests on"),
            *_INPUTS,
        ],
    ),
    "embed": (
        "Write an invariant vector for each image, from a run or from pretrained weights",
        [
            _FILES,
            ("output", str, "the .npz to write"),
            ("pretrained", str, "with no workdir: a hub id or a .safetensors file [ResNet-18]"),
            ("group", str, "with no workdir [p4m]"),
            *_INPUTS[:-1],
        ],
    ),
    "moments": (
        "Write the invariant moments of each object in label images",
        [
            _FILES,
            ("output", str, "the CSV to write"),
            ("family", str, "zernike, pseudo_zernike or fourier_mellin [zernike]"),
            ("order", int, "the highest order [9]"),
            ("intensity", bool, "of the image beside each mask, and not of the shape"),
            ("image", str, "or: of this image"),
            _INPUTS[2],
        ],
    ),
    "audit": (
        "Measure equivariance layer by layer, and against angle",
        [("group", str, "the group to check, if not the model's own"), _UNFINISHED],
    ),
    "export": (
        "Write the model as one file, for JAX alone or for ONNX",
        [
            ("output", str, "a .jaxexport or .onnx file [WORKDIR/model.jaxexport]"),
            _UNFINISHED,
            _VIEWS,
        ],
    ),
}
_WORKDIR: Flag = ("workdir", str, "the run folder")
_TRACEBACK: Flag = ("traceback", bool, "show where an error arose")


def _flags(command: str) -> list[Flag]:
    return [*[_WORKDIR] * (command != "moments"), _TRACEBACK, *COMMANDS[command][1]]


def _required(command: str) -> list[str]:
    files = ["input", "output"] * (_FILES in COMMANDS[command][1])
    return ["workdir"] * (command not in ("embed", "moments")) + files


def usage(command: str | None = None) -> str:
    """The help of one command, or the list of commands."""
    if command is None:
        rows = [f"  {name:10}{text}" for name, (text, _) in COMMANDS.items()]
        hint = "`gequiv COMMAND --help` lists its flags. --flagfile=FILE reads them from a file."
        return "\n".join(["usage: gequiv COMMAND [flags]", "", *rows, "", hint])
    rows = [f"  --{name:21}{description}" for name, _, description in _flags(command)]
    needed = " ".join(f"--{name}=..." for name in _required(command))
    return "\n".join(
        [f"usage: gequiv {command} {needed} [flags]", f"{COMMANDS[command][0]}.", "", *rows]
    )


def parse(command: str, arguments: Sequence[str]) -> dict[str, Any]:
    """The flags that were given. Where there is `--input`, bare arguments are further inputs."""
    values = flags.FlagValues()
    for name, kind, description in _flags(command):
        _DEFINERS[kind](name, None, description, flag_values=values)
    try:
        _, *bare = values(["gequiv", *arguments])
    except flags.Error as error:
        raise ValueError(str(error)) from None
    given: dict[str, Any] = {name: values[name].value for name in values if values[name].present}
    if "input" in values:
        given["input"] = [*given.get("input", ()), *bare]
    elif bare:
        raise ValueError(f"Unexpected argument {bare[0]!r}; flags are written --name=value.")
    fields.typed("axes", given.get("axes"), fields.annotations(Config)["axes"])
    for name in _required(command):
        if not given.get(name):
            raise ValueError(f"--{name} is required.")
    return given
