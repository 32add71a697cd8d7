"""Models and their parts. Every module in here is imported, and so registered."""

from mmhyperface.modules import offer_registered
from mmhyperface.registry import MODELS
from mmhyperface.scoring.scorers import SCORERS

__getattr__ = offer_registered(__name__, "MODELS")

for _name, _scorer in SCORERS.items():
    MODELS.register_module(_name, module=_scorer)
