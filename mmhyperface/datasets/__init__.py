"""Registered datasets, samplers and transforms, and the ``sources`` that they read."""

from mmhyperface.modules import lazy_names

__all__, __getattr__ = lazy_names(
    __name__,
    {
        ".dataset": ["FaceDataset", "FaceSets"],
        ".degradations": ["RandomDegrade"],
        ".sampler": ["FaceSampler", "PersonSampler"],
        ".transforms": ["RandomLighting", "RandomMirror", "RandomWarp"],
    },
)
