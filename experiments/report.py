"""Where every script puts its tables and pictures."""

import json
import platform
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
from absl import flags

from gequiv_jax import backends

WORKDIR = flags.DEFINE_string("workdir", "runs/experiments", "where runs and results go")
_PUBLISH = flags.DEFINE_bool("publish", False, "also update experiments/results and the docs")
_ROOT = Path(__file__).parent.parent


def hardware() -> str:
    """The device, and the versions that matter for speed."""
    device = jax.devices()[0]
    count = backends.cores()
    cores = f"{count} {platform.machine()} core{'s' * (count > 1)}"
    return f"{cores if device.platform == 'cpu' else device.device_kind}, jax {jax.__version__}"


def on_platform(name: str) -> str:
    """The name of a table that is measured on each kind of device."""
    return f"{name}_{jax.default_backend()}"


def _folders() -> list[Path]:
    folders = [Path(WORKDIR.value)] + [_ROOT / "experiments" / "results"] * _PUBLISH.value
    for folder in folders:
        folder.mkdir(parents=True, exist_ok=True)
    return folders


def table(name: str, rows: Sequence[Mapping[str, Any]], caption: str = "", where: str = "") -> None:
    """Prints and writes a Markdown table. Published, it replaces its marked block in the docs."""
    columns = list(dict.fromkeys(key for row in rows for key in row))
    cells = [columns, ["---"] * len(columns), *([r.get(c, "") for c in columns] for r in rows)]
    text = "\n".join("| " + " | ".join(map(str, line)) + " |" for line in cells)
    text += f"\n\n{caption} Measured on {where or hardware()}.".replace("\n ", "\n")
    print(f"\n{name}\n{text}", flush=True)
    (_folders()[0] / f"{name}.md").write_text(text + "\n")
    block = re.compile(f"(<!-- {re.escape(name)} -->\n).*?(<!-- end -->)", re.DOTALL)
    for page in (_ROOT / "docs").glob("*.md") if _PUBLISH.value else ():
        page.write_text(block.sub(lambda found: f"{found[1]}{text}\n{found[2]}", page.read_text()))


def published(name: str) -> list[dict[str, Any]]:
    """The figures of the runs that `experiments/results` already holds."""
    path = _ROOT / "experiments" / "results" / f"{name}.jsonl"
    return list(map(json.loads, path.read_text().splitlines())) if path.exists() else []


def publish(name: str, record: Mapping[str, Any]) -> None:
    """With `--publish`, adds the figures of one run to `experiments/results`."""
    for folder in _folders()[1:]:
        with (folder / f"{name}.jsonl").open("a") as file:
            print(json.dumps(record), file=file)


def picture(name: str, figure: Any) -> None:
    """Writes a Matplotlib figure."""
    for folder in _folders():
        figure.savefig(folder / f"{name}.png", dpi=100)
