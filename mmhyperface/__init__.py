"""Face recognition that knows how sure it is: HypersFace, BEA and BEA-KD for MMEngine."""

__version__ = "0.1.0"
