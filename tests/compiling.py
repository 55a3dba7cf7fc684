"""A fixture for tests whose time is nearly all XLA's. Importing it applies it."""

import jax
import pytest


@pytest.fixture(autouse=True)
def unoptimised():
    """Skips most of XLA's optimisation.

    Not for whole models: under jax 0.12 this setting can spoil the gradient of a maximum.
    """
    setting = "jax_disable_most_optimizations"
    before = jax.config.values[setting]
    jax.config.update(setting, True)
    yield
    jax.config.update(setting, before)
