import os
import stat

import pytest

from gequiv_jax.runs import writing
from gequiv_jax.runs.folder import RunFolder
from tests.support import snapshot


def test_only_our_own_unchanged_output_of_the_same_kind_is_replaced(tmp_path):
    path = tmp_path / "new" / "labels.csv"
    writing.write(path, b"x.png,a\n", "table")
    path.chmod(0o600)
    writing.write(path, b"x.png,b\n", "table")
    assert path.read_bytes() == b"x.png,b\n" and stat.S_IMODE(path.stat().st_mode) == 0o600
    with pytest.raises(ValueError, match="not an earlier export"):
        writing.write(path, b"", "export")
    path.write_bytes(b"x.png,c\n")
    for adopt in False, True:
        with pytest.raises(ValueError, match="just as we wrote it"):
            writing.write(path, b"", "table", adopt)
    assert path.read_bytes() == b"x.png,c\n"


def test_links_and_pipes_are_written_through(tmp_path):
    (link := tmp_path / "link").symlink_to("real")
    for content in b"first", b"second":
        writing.write(link, content, "table")
    assert link.is_symlink() and (tmp_path / "real").read_bytes() == b"second"
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        writing.write(pipe, b"third", "table")
        assert reader.read() == b"third" and pipe.is_fifo()
    with pytest.raises(ValueError, match="is a folder"):
        writing.write(tmp_path, b"", "table")


@pytest.mark.parametrize("name", ["config.json", "summary.json", "checkpoints/new.csv", "link"])
def test_no_output_replaces_a_file_of_the_run(run, name):
    (run / "summary.json").unlink()
    (run / "link").symlink_to("metrics.jsonl")
    before = snapshot(run)
    with pytest.raises(ValueError, match="belongs to the run"):
        RunFolder(run).write_output(run / name, b"new", "table")
    assert snapshot(run) == before
