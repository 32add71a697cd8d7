"""What the inferencer and the gallery answer."""

from typing import Any, TypedDict


class Face(TypedDict):
    """One photo, embedded. ``FaceInferencer.__call__`` explains the fields."""

    name: str
    person: str | None
    mu: Any
    kappa: Any
    kappa_raw: Any
    norm: float | None
    digest: Any
    faces: int | None
    error: str | None


class FoundFace(Face):
    """One of the faces in a photo. ``FaceInferencer.detect`` explains the fields."""

    box: Any
    landmarks: Any
    score: float | None
    crop: Any


class Match(TypedDict):
    """An enrolled person, and how like a query they are: by the scorer, and by the cosine."""

    person: str
    score: float
    cosine: float
