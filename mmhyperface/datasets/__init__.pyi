from mmhyperface.datasets.dataset import FaceDataset as FaceDataset, FaceSets as FaceSets
from mmhyperface.datasets.degradations import RandomDegrade as RandomDegrade
from mmhyperface.datasets.sampler import (
    FaceSampler as FaceSampler,
    PersonSampler as PersonSampler,
    UnsureSampler as UnsureSampler,
)
from mmhyperface.datasets.transforms import (
    RandomLighting as RandomLighting,
    RandomMirror as RandomMirror,
    RandomWarp as RandomWarp,
)
