"""Every test sees four CPU devices, a private compilation cache and no network.

With `JAX_PLATFORMS=cuda,cpu` they compute on a GPU instead, in full single precision.
"""

import gc
import os
import shutil
import socket

import filelock
import jax
import pytest

import gequiv_jax as gx
from tests import support

# Most of the tests' time is compilation, which these cut. Any XLA_FLAGS of your own, even empty,
# bring back the usual compiler.
os.environ.setdefault(
    "XLA_FLAGS", "--xla_backend_optimization_level=1 --xla_cpu_parallel_codegen_split_count=1"
)
gc.set_threshold(50_000)  # tracing makes many objects that live on
if os.environ.get("JAX_PLATFORMS", "cpu") == "cpu":
    jax.config.update("jax_platforms", "cpu")
else:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax.config.update("jax_default_matmul_precision", "highest")
jax.config.update("jax_num_cpu_devices", 4)


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """A folder that all of pytest's workers see."""
    base = tmp_path_factory.getbasetemp()
    return base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


@pytest.fixture(scope="session", autouse=True)
def private_cache(shared):
    """Workers and their subprocesses share what they compile."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(shared / "cache"))
        jax.config.update("jax_compilation_cache_dir", str(shared / "cache" / "gequiv_jax"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
        yield


@pytest.fixture(autouse=True)
def no_network(monkeypatch, request):
    attempts = []

    def refuse(*args, **_):
        attempts.append(args)
        raise OSError("Tests have no network.")

    if not request.node.get_closest_marker("weights"):
        monkeypatch.setattr(socket.socket, "connect", refuse)
        monkeypatch.setattr(socket, "getaddrinfo", refuse)
    yield
    assert not attempts


@pytest.fixture
def xla():
    """XLA's convolution, which compiles faster, for tests that are not about the backends."""
    with gx.backend("xla"):
        yield


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="session")
def shapes_folder(shared):
    with filelock.FileLock(shared / "shapes.lock"):
        if not (shared / "shapes").exists():
            support.write_folder(shared / "shapes", per_class=24)
    return shared / "shapes"


@pytest.fixture(scope="session")
def finished_run(shared, shapes_folder, private_cache):
    with filelock.FileLock(shared / "run.lock"), gx.backend("auto"):
        gx.training.train_and_evaluate(
            support.tiny_config(shapes_folder), shared / "run", quiet=True
        )
    return shared / "run"


@pytest.fixture
def run(finished_run, tmp_path):
    """A copy of a finished run on the folder of shapes."""
    return shutil.copytree(finished_run, tmp_path / "finished")


@pytest.fixture
def unoptimised():
    """Skips most of XLA's optimisation, for tests whose time is nearly all compilation.

    Not for training whole models: under jax 0.12 it can spoil the gradient of a maximum.
    """
    setting = "jax_disable_most_optimizations"
    before = jax.config.values[setting]
    jax.config.update(setting, True)
    yield
    jax.config.update(setting, before)
