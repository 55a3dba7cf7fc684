"""Finding a weights file: on disk, in the Hugging Face cache, or on the hub."""

import os
import re
import sys
import textwrap
from pathlib import Path

FILE = "model.safetensors"
TIMEOUT_SECONDS = 10

_PICKLES = ".pth", ".pt", ".bin", ".ckpt", ".pkl"
_ALTERNATIVES = "Use --pretrained=none to train from scratch, or --pretrained=FILE.safetensors."


def _local(path: Path) -> Path:
    if not path.is_dir():
        if path.suffix != ".safetensors":
            raise ValueError(f"Expected weights in a .safetensors file, got {path}.")
        return path
    found = [path / FILE] if (path / FILE).is_file() else sorted(path.glob("*.safetensors"))
    if len(found) != 1:
        raise ValueError(f"Expected one .safetensors file in {path}, found {len(found)}.")
    return found[0]


def _reason(error: Exception) -> str:
    """Why a request failed, in a few words: the client's own messages run to many lines."""
    status = getattr(getattr(error, "response", None), "status_code", None)
    if status in (401, 403, 404):
        return f"the hub has no public {FILE} under that name (HTTP {status})"
    if status:
        return f"the hub answered HTTP {status}"
    return textwrap.shorten(f"{type(error).__name__}: {error}", 160).rstrip(".")


def _from_hub(name: str) -> Path:
    # Imported here, since a model whose weights are stored has no use for an HTTP client.
    import huggingface_hub as hub
    from huggingface_hub import utils

    try:
        cached = hub.try_to_load_from_cache(name, FILE)
        if isinstance(cached, str):
            return Path(cached)
        # Unlike the download, this request is not retried, so it fails at once with no network.
        size = hub.get_hf_file_metadata(hub.hf_hub_url(name, FILE), timeout=TIMEOUT_SECONDS).size
        amount = f"{size / 1e6:.0f} MB" if size else "size unknown"
        print(f"Downloading {name} ({amount}) from the Hugging Face hub, once.", file=sys.stderr)
        with utils.disable_progress_bars():
            return Path(hub.hf_hub_download(name, FILE))
    except Exception as error:  # The client's network errors share no narrower base.
        raise OSError(f"Cannot download {name}: {_reason(error)}. {_ALTERNATIVES}") from error


def fetch(source: str | os.PathLike[str]) -> Path:
    """The `.safetensors` file that `source` names, downloaded if need be.

    A copy in the Hugging Face cache is used without touching the network. Otherwise one line on
    standard error says what is downloaded, and how large it is.

    Args:
        source: A file, a folder that holds one, or a hub id such as "timm/resnet18.a1_in1k". A
            path that exists comes before an id that is spelt the same.

    Returns:
        The file's path.

    Raises:
        ValueError: If `source` is a pickle, another kind of file, or neither a path nor an id.
        OSError: If the download fails. The message is one line, and gives the alternatives.
    """
    name, path = os.fspath(source), Path(source).expanduser()
    if path.suffix.lower() in _PICKLES and not path.is_dir():
        raise ValueError(
            f"{name} is a pickle, which could run code when it is read. Convert it with "
            f"safetensors.torch.save_file. {_ALTERNATIVES}"
        )
    if name and path.exists():
        return _local(path)
    if path.suffix == ".safetensors" or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name):
        raise ValueError(
            f"Expected a weights file, a folder or a hub id such as timm/resnet18.a1_in1k, got "
            f"{name!r}, which does not exist. {_ALTERNATIVES}"
        )
    return _from_hub(name)
