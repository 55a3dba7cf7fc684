"""Every test sees four CPU devices, a private compilation cache and no network."""

import socket

import jax
import pytest

from gequiv_jax import training
from tests import support

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 4)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        folder = tmp_path_factory.mktemp("cache")
        patch.setenv("XDG_CACHE_HOME", str(folder))
        jax.config.update("jax_compilation_cache_dir", str(folder / "tests"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
        yield


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    attempts = []

    def refuse(*args, **_):
        attempts.append(args)
        raise OSError("Tests have no network.")

    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    yield
    assert not attempts


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="session")
def shapes_folder(tmp_path_factory):
    return support.write_folder(tmp_path_factory.mktemp("shapes"), per_class=24)


@pytest.fixture(scope="session")
def run(tmp_path_factory, shapes_folder):
    """A finished run on the folder of shapes. Tests that change it work on a copy."""
    workdir = tmp_path_factory.mktemp("run")
    training.train_and_evaluate(support.tiny_config(shapes_folder), workdir, quiet=True)
    return workdir
