"""The built-in agents, the wrappers that compose with them, and the bases for your own."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
