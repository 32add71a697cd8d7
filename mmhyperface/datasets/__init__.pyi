from .dataset import FaceDataset as FaceDataset, FaceSets as FaceSets
from .degradations import RandomDegrade as RandomDegrade
from .sampler import (
    FaceSampler as FaceSampler,
    PersonSampler as PersonSampler,
    UnsureSampler as UnsureSampler,
)
from .transforms import (
    RandomLighting as RandomLighting,
    RandomMirror as RandomMirror,
    RandomWarp as RandomWarp,
)
