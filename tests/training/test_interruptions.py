"""Real processes, stopped by real signals."""

import json
import shutil
import signal
import socket

import pytest

import gequiv_jax as gx
from gequiv_jax import training
from tests.support import assert_close, finish, start, tiny_config, tiny_flags

# Runs the command with a checkpoint at every epoch, and signals itself at the nth call of
# a function: at the start, during a step, or before a written checkpoint is renamed into place.
SIGNALLED = """
import itertools, os, sys
from gequiv_jax.cli.main import main
from gequiv_jax.training import loop, planning
number, moment, nth, *arguments = sys.argv[1:]
moments = {"start": (planning, "plan"), "step": (loop.Progress, "add"), "save": (os, "rename")}
owner, name = moments[moment]
original, calls, loop.SAVE_AT_EPOCH_END = getattr(owner, name), itertools.count(1), 0
def watched(*args, **kwargs):
    if next(calls) == int(nth):
        os.kill(os.getpid(), int(number))
    return original(*args, **kwargs)
setattr(owner, name, watched)
sys.exit(main(arguments))
"""


def signalled(number, moment, nth, flags, devices):
    return start("-c", SIGNALLED, int(number), moment, nth, *flags, devices=devices)


def history(workdir):
    rows = map(json.loads, (workdir / "metrics.jsonl").read_text().splitlines())
    return [(row["step"], row["train_loss"], row["validation_loss"]) for row in rows]


def test_a_run_resumes_bit_for_bit_after_any_signal(run, shapes_folder, tmp_path):
    workdir = tmp_path / "run"
    flags = tiny_flags(shapes_folder, workdir)
    finish(signalled(signal.SIGKILL, "step", 15, flags, 4), -signal.SIGKILL)
    before = gx.load(workdir, unfinished=True).variables
    finish(signalled(signal.SIGKILL, "save", 1, flags, 4), -signal.SIGKILL)
    assert_close(gx.load(workdir, unfinished=True).variables, before, 0)
    for number, step in (signal.SIGTERM, 16), (signal.SIGINT, 20):
        output = finish(signalled(number, "step", 1, flags, 4), 128 + number)
        assert f"saved at step {step}." in output and "Traceback" not in output
    elsewhere = shutil.copytree(workdir, tmp_path / "elsewhere")
    training.train_and_evaluate(tiny_config(shapes_folder), workdir, quiet=True)
    assert_close(gx.load(workdir).variables, gx.load(run).variables, 0)
    assert history(workdir) == history(run)

    finish(start("-m", "gequiv_jax", "train", f"--workdir={elsewhere}", devices=1))
    assert_close(gx.load(elsewhere).variables, gx.load(run).variables, 1e-2)


def _host_is_loopback():
    try:
        return socket.gethostbyname(socket.gethostname()).startswith("127.")
    except OSError:
        return False


@pytest.mark.skipif(not _host_is_loopback(), reason="Gloo would bind the host's own address")
def test_two_processes_match_one_and_resume_after_a_kill(finished_run, shapes_folder, tmp_path):
    run = finished_run

    def launch(number, nth, moment="step"):
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            cluster = {"coordinator": f"127.0.0.1:{free.getsockname()[1]}", "num_processes": 2}
        flags = [tiny_flags(shapes_folder, tmp_path, process_id=i, **cluster) for i in range(2)]
        return [signalled(number, moment, i * nth, flags[i], 2) for i in range(2)]

    first, second = launch(signal.SIGKILL, 15)
    try:
        finish(second, -signal.SIGKILL)
    finally:
        first.kill()
        first.communicate()
    assert len(history(tmp_path)) == 2
    for process in launch(signal.SIGTERM, 1, "start"):
        assert "saved at step 14." in finish(process, 128 + signal.SIGTERM)
    outputs = [finish(process) for process in launch(0, 0)]
    assert "14/72" in outputs[0] and "images/s" not in outputs[1]
    assert_close(gx.load(tmp_path).variables, gx.load(run).variables, 1e-2)
    # Adam amplifies the different rounding as the epochs go by.
    assert_close(history(tmp_path)[:3], history(run)[:3], 1e-4)
