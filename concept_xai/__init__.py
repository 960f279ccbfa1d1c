"""Concept bottleneck models that point at the right place.

`__init__.pyi` lists what the package exports, and each name is imported on first use. Those names and the building
blocks in `docs/blocks.md` are the public interface. The other modules are there to be read, in `nbs/`, and may change.
"""

import lazy_loader

__version__ = "0.8.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
