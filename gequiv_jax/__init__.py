"""Rotation-equivariant networks and orthogonal-moment invariants for JAX.

Everything loads on first use, so that the primitives bring no trainer with them and the
command's help needs no JAX.
"""

import lazy_loader

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
