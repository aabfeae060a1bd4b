"""Plots of results. Each takes `ax=`, or makes a figure, and returns the axes.

`panels` makes a whole figure. With `math=True`, $...$ in a label is mathematics.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
