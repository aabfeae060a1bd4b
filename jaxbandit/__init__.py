"""A fast, exact research simulator for k-armed bandits on JAX."""

import lazy_loader

from jaxbandit.interrupts import interruptible as _interruptible

# Names load on first use, so that the command line starts at once and only plots need Matplotlib.
# They are listed in __init__.pyi, which type checkers read too.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__getattr__ = _interruptible()(__getattr__)
