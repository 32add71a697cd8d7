"""Face recognition that knows how sure it is: HypersFace, BEA and BEA-KD for MMEngine."""

from mmhyperface.modules import lazy_names

__version__ = "0.1.0"
__all__, __getattr__, _ = lazy_names(__name__, __file__)
