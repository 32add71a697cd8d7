"""The report's page: its findings in plain sentences, and then tables, figures and faces."""

import base64
from collections.abc import Mapping
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from mmhyperface.datasets.sources.face_set import FaceSet, spread
from mmhyperface.io.images import encode_image
from mmhyperface.visualization.tables import score_name

_MOST_FACES = 120
_STUDENT = "Distilled student (BEA-KD)"
_TIE = 0.05
"""A change by this share of an error rate, or less, is worded as none."""
_FEWEST_JUDGED = 100


def _change(
    what: str, before: float | None, after: float | None, against: str, judge: bool = True
) -> str:
    if before is None or after is None:
        return f"{what} could not be judged on so few pairs."
    verb = "lowered the error" if after < before else "raised the error"
    verb = "made no real difference" if abs(after - before) <= _TIE * before else verb
    said = f"{what} {verb}:" if judge else f"{what} gave"
    return f"{said} {after:.1%}, against {before:.1%} {against}."


def quickstart_findings(results: Mapping[str, Any]) -> list[str]:
    """Give each step's error on the faces of mixed quality; and a verdict, if people are many."""

    def error(model: str, key: str = "cosine/eer") -> float | None:
        return results["models"][model]["figures"]["mixed"].get(key)

    student, people = error(_STUDENT), results["data"]["test"]["people"]
    sizes = [results["models"][model]["weights"] for model in ("Ensemble (BEA)", _STUDENT)]
    small = f"Distilling it into a student with {sizes[1] / sizes[0]:.0%} of its weights"
    rejected = error(_STUDENT, "cosine/eer@reject=0.3")
    rejecting = "Rejecting the 30% of photos with the lowest κ"
    steps = [
        ("The ensemble", error("One member"), error("Ensemble (BEA)"), "for one member"),
        (small, error("Student alone"), student, "for that student trained alone"),
        (rejecting, student, rejected, "with all"),
        ("Scoring by LLR", student, error(_STUDENT, "llr/eer"), "by the cosine"),
    ]
    judge = people >= _FEWEST_JUDGED
    return [
        f"The equal error rate on {people} unseen people, with half of their photos damaged:",
        *(_change(*step, judge) for step in steps),
        *["So few people cannot tell a gain from chance, so none is claimed."] * (not judge),
        f"Damage lowered the student's κ for {results['kappa_falls']:.0%} of their photos.",
    ]


def report_findings(results: Mapping[str, Any], others: Mapping[str, float]) -> list[str]:
    """Say how often a model errs, what its κ gains, and the error rates of ``others``."""
    eer, span = results["cosine"]["eer"], results["cosine"]["intervals"].get("eer")
    found = [f"On the images as they are, the model has an equal error rate of {eer:.1%}."]
    if span:
        low, high = span
        found[0] += (
            f" On other people like these, it would likely lie from {low:.1%} to {high:.1%}."
        )
    for name in list(results)[1:]:
        what = f"Scoring by {score_name(name)}"
        found.append(_change(what, eer, results[name]["eer"], "by the cosine"))
    rejection = results["cosine"].get("rejection", dict(ranked_by={}))
    if "kappa" in (curves := rejection["ranked_by"]):
        column = list(rejection["shares"]).index(0.2)
        by_chance, by_kappa = (curves[name]["errors"][column] for name in ("random", "kappa"))
        rejecting = "Rejecting the fifth of the images with the lowest κ"
        found.append(_change(rejecting, by_chance, by_kappa, "for a random fifth"))
    if others:
        listed = ", ".join(f"{rate:.1%} for {name}" for name, rate in others.items())
        found.append(f"The same error rate is {listed}.")
    return found


def filled(template: str, **content: Any) -> bytes:
    """Render one of this folder's pages. All text is escaped."""
    templates = Environment(
        loader=PackageLoader(__package__, ""), autoescape=True, undefined=StrictUndefined
    )
    templates.filters["base64"] = lambda data: base64.b64encode(data).decode()
    return templates.get_template(template).render(content).encode(errors="backslashreplace")


def render_page(faces: FaceSet, kappa: Mapping[int, float], **content: Any) -> bytes:
    """Fill ``report.html`` with the ``content`` that it names, and with faces by falling κ."""
    order = sorted(kappa, key=lambda index: -kappa[index])
    tiles = [
        dict(name=faces.name(i), kappa=float(kappa[i]), jpeg=encode_image(faces.read(i), ".jpg"))
        for i in (order[place] for place in spread(len(order), _MOST_FACES))
    ]
    return filled("report.html", **content, tiles=tiles, ranked=len(order))
