"""Penalties that pull an ordinary CNN towards equivariance. A hard kernel stack has none.

Channels are read as `[G, C]`, flattened: channel `g * C + i` is copy `g` of filter `i`.
"""

from gequiv_jax.regularizers.activations import channel_shift, fixed, learn, responses
from gequiv_jax.regularizers.priors import STRATEGIES, Prior
from gequiv_jax.regularizers.weights import align, comp, decay, over_layers, project

__all__ = [
    "STRATEGIES", "Prior", "align", "channel_shift", "comp", "decay", "fixed", "learn",
    "over_layers", "project", "responses",
]  # fmt: skip
