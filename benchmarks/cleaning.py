"""Plant each kind of dirt in LFW, and count how much of it ``audit`` finds.

    python benchmarks/cleaning.py MODEL DATA [--out FOLDER]

MODEL has a κ. DATA holds ``lfw/``, aligned, with its lists. The people are those of ``test.txt``,
and those of ``train.txt`` who are not in ``train_no_cfp.txt``: no setting was chosen on them.
Whatever is found and was not planted counts as an error, although LFW has some dirt of its own.
"""

import argparse
import csv
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from mmhyperface.apis import audit, open_faces

_PEOPLE_A_KIND, _WRONG_LABELS, _COPIES = 40, 100, 160


def _resized(image: np.ndarray, rng: Any) -> np.ndarray:
    small = cv2.resize(image, (int(rng.integers(40, 90)),) * 2, interpolation=cv2.INTER_AREA)
    return cv2.resize(small, (112, 112))


def _aligned_again(image: np.ndarray, rng: Any) -> np.ndarray:
    move = cv2.getRotationMatrix2D((56, 56), rng.normal(0, 2), rng.normal(1, 0.025))
    move[:, 2] += rng.normal(0, 1.2, 2)
    return cv2.warpAffine(image, move, (112, 112), borderMode=cv2.BORDER_REPLICATE)


_CHANGES = lambda image, _: image, lambda image, _: image[:, ::-1], _resized, _aligned_again


def plant(people: list[list[Any]], folder: Path, seed: int = 0) -> Any:
    """Return each image's label, the test images, and by reason the sets that each fault involves.

    Either of a photo and its copy may be dropped, and either of two labels may be given up.
    """
    rng = np.random.default_rng(seed)
    free = [[own[n] for n in rng.permutation(len(own))] for own in people]
    free = [free[n] for n in rng.permutation(len(free))]
    labels: list[list[Any]] = []
    test: list[Any] = []
    planted: dict[str, list[set[Any]]] = defaultdict(list)

    def take(fewest: int) -> list[Any]:
        return free.pop(next(n for n, own in enumerate(free) if len(own) >= fewest))

    for _ in range(_PEOPLE_A_KIND):
        own = take(4)
        cut = rng.integers(1, len(own))
        labels += own[:cut], own[cut:]
        planted["two_labels"].append(set(own))
        labels.append(take(3) + take(2))
        planted["two_people"].append(set(labels[-1]))
        own = take(2)
        test.append(own.pop())
        labels.append(own)
        planted["in_test_set"].append(set(own))
    test += [take(1)[0] for _ in range(len(free) // 4)]
    # Half of the wrong images show someone else of the set, and half a stranger.
    wrong = []
    for n in range(_WRONG_LABELS):
        wrong.append(take(1)[0] if n % 2 else max(free, key=len).pop())
    hosts = [own for own in free if len(own) > 1]
    images = [(own, image) for own in free for image in own]
    for image in wrong:
        others = [own for own in hosts if own[0].parent != image.parent]
        others[rng.integers(len(others))].append(image)
        planted["wrong_label"].append({image})
    for n, row in enumerate(rng.choice(len(images), _COPIES, replace=False)):
        own, image = images[row]
        copy = _CHANGES[n % len(_CHANGES)](np.asarray(cv2.imread(str(image))), rng)
        own.append(folder / f"{n}.jpg")
        cv2.imwrite(str(own[-1]), copy, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(30, 90))])
        planted["copy"].append({image, own[-1]})
    return {image: n for n, own in enumerate(labels + free) for image in own}, test, planted


def _mends(changed: set[Any], fault: set[Any], reason: str) -> bool:
    """Of two people under one label, all of one must go."""
    left = {image.parent for image in fault - changed}
    return changed <= fault and (reason != "two_people" or len(left) == 1)


def report(changes: list[tuple[Any, Any, str]], planted: dict[str, list[set[Any]]]) -> None:
    """``changes`` are images with their label and reason. People count once, not by the image."""
    print("| dirt | planted | found | precision, % | recall, % |\n|---|---|---|---|---|")
    for reason, faults in planted.items():
        found = defaultdict(set)
        for image, label, why in changes:
            if why == reason:
                found[image if reason in ("copy", "wrong_label") else label].add(image)
        mended = [_mends(own, fault, reason) for own in found.values() for fault in faults]
        hits = np.reshape(mended, (len(found), len(faults)))
        precision = 100 * hits.any(axis=1).sum() / max(len(found), 1)
        recall = 100 * hits.any(axis=0).mean()
        print(f"| {reason} | {len(faults)} | {len(found)} | {precision:.1f} | {recall:.1f} |")


def people_of(lfw: Path, *lists: str) -> dict[str, list[Path]]:
    people = defaultdict(list)
    for name in lists:
        for image in open_faces(lfw / name).names:
            people[Path(image).parent.name].append(lfw / image)
    return people


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, help="keep the audit's tables and sheets here")
    args = parser.parse_args()
    lfw = args.data.absolute() / "lfw"
    tuned_on = people_of(lfw, "train_no_cfp.txt")
    people = [
        own for n, own in people_of(lfw, "test.txt", "train.txt").items() if n not in tuned_on
    ]
    with tempfile.TemporaryDirectory() as name:
        labels, test, planted = plant(people, folder := Path(name))
        (folder / "dirty.txt").write_text("".join(f'"{a}" {n}\n' for a, n in labels.items()))
        (folder / "test.txt").write_text("".join(f'"{image}"\n' for image in test))
        out = args.out or folder / "audit"
        done = audit(args.model, folder / "dirty.txt", out, test=folder / "test.txt")
        with open(done["changes"]) as file:
            changes = [(Path(r["name"]), r["label"], r["reason"]) for r in csv.DictReader(file)]
    print(f"{len(labels)} images under {len({*labels.values()})} labels; {len(test)} test images")
    report(changes, planted)


if __name__ == "__main__":
    main()
