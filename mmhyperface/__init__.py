"""Face recognition that knows how sure it is: HypersFace, BEA and BEA-KD for MMEngine."""

import lazy_loader

__version__ = "0.1.0"
# The names in __init__.pyi load on first use, so that work on arrays needs no OpenMMLab.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
