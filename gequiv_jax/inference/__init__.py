"""One batched path from raw images to outputs, and what is built on it.

Names load on first use, so that reading a config needs no JAX.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
