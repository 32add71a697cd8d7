"""``mmhyperface gallery``: enrolling people, and searching for them."""

import argparse
from collections import Counter
from pathlib import Path
from typing import Any

from mmhyperface import apis
from mmhyperface.cli.arguments import Result, add_command, given, open_photos, positive
from mmhyperface.cli.deploy import PHOTOS, add_inference, open_inferencer
from mmhyperface.errors import InputError


def add_commands(commands: Any) -> None:
    about = "Enrol people, and say whom a photo shows."
    parser = commands.add_parser(
        "gallery",
        help=about,
        description=about,
        epilog="example:\n  mmhyperface gallery enrol calibrated.pth staff.gallery staff",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)

    def action(name: str, run: Any, example: str, photos: str | None = None) -> Any:
        parser = add_command(
            actions, name, run, f"{'model.pth ' * bool(photos)}staff.gallery {example}"
        )
        if photos:
            parser.add_argument("model", help="the gallery's checkpoint")
        parser.add_argument("gallery", help="its file")
        if photos:
            add_inference(parser, photos)
        return parser.add_argument

    def add_ranking(add: Any) -> None:
        add("--top", type=positive, default=5, help="how many matches (default: 5)")
        add("--candidates", type=positive, default=100, help="to take from an index (default: 100)")

    add = action("enrol", enrol, "a.jpg b.jpg --person Ada", f"{PHOTOS}; or .npz embeddings")
    add("--person", help="whom they show (default: each one's folder or label)")

    add = action("calibrate", calibrate, "strangers --fpir 0.01", "people who are not enrolled")
    add("--fpir", type=float, default=0.01, help="strangers taken for known (default: 0.01)")

    add = action("search", search, "door.jpg", PHOTOS)
    add("--index", metavar="FILE", help="from 'gallery index' (default: search exactly)")
    add_ranking(add)

    add = action("index", index, "probes --out staff.index", "probes, to measure the recall on")
    add("--out", required=True, help="the FAISS index to write")
    add("--factory", help="a FAISS factory string (default: by the gallery's size)")
    add("--nprobe", type=positive, default=32, help="inverted lists to visit (default: 32)")
    add_ranking(add)

    example = "new_photos --from old.pth --out new.gallery"
    add = action("move", move, example, "strangers, and new photos in enrolled people's folders")
    add("--out", required=True, help="the gallery to write for the model, which shares its space")
    add("--from", dest="old", metavar="MODEL", help="the model so far, to compare the errors")
    add("--fpir", type=float, help="default: the gallery's, or 0.01")

    action("remove", remove, "Ada")("people", nargs="+", help="their names")
    action("list", list_people, "")


def _open(args: argparse.Namespace, new: bool = False) -> Any:
    if not new and not Path(args.gallery).expanduser().exists():
        raise InputError(f"There is no gallery {args.gallery}. Start one with 'gallery enrol'.")
    return apis.Gallery(args.gallery, open_inferencer(args) if "model" in args else None)


def enrol(args: argparse.Namespace) -> Result:
    """Add photos or embeddings to people's templates, starting the gallery if there is none."""
    gallery = _open(args, new=True)
    if any(name.lower().endswith(".npz") for name in args.photos):
        if args.person:
            raise InputError("The names in an .npz say whom its rows show. Leave out --person.")
        added = sum(map(gallery.enrol_file, args.photos))
        gallery.save()
        text = f"{args.gallery} holds {len(gallery):,} people. Embeddings: {added:,} enrolled."
        return dict(enrolled=added, people=len(gallery)), text
    photos = gallery.enrol(open_photos(args), args.person, args.landmarks)
    counts = Counter(photo["status"] for photo in photos)
    reasons = [photo["reason"] for photo in photos if photo["status"] == "refused"]
    if len(reasons) == len(photos):
        raise InputError(f"Nothing was enrolled. {' '.join(reasons[:3])}")
    gallery.save()
    done = {status: counts[status] for status in ("enrolled", "unchanged", "refused")}
    text = ", ".join(f"{count:,} {status}" for status, count in done.items())
    lines = [f"{args.gallery} holds {len(gallery):,} people. Photos: {text}.", *reasons]
    return dict(done, people=len(gallery), photos=photos), "\n".join(lines)


def calibrate(args: argparse.Namespace) -> Result:
    """Set the threshold for "unknown" from photos of strangers."""
    gallery = _open(args)
    done = gallery.calibrate(open_photos(args), args.fpir, args.landmarks)
    gallery.save()
    text = "The threshold for an FPIR of {fpir:g} is {0}, from {strangers:,} strangers' photos; "
    threshold = "not set" if done["threshold"] is None else f"{done['threshold']:.4g}"
    return done, (text + "{left_out:,} were left out.").format(threshold, **done)


def search(args: argparse.Namespace) -> Result:
    """Say whom each photo shows: someone known, unknown, or unsure."""
    gallery, lines = _open(args), []
    found = apis.read_index(args.index, gallery) if args.index else None
    answers = gallery.search(open_photos(args), args.top, args.landmarks, found, args.candidates)
    for answer in answers:
        verdict = answer["decision"] + (f", {answer['person']}" if answer["person"] else "")
        lines.append(f"{answer['name']}: {verdict}. {answer['reason']}")
        lines += (
            "  {score:10.2f}  cosine {cosine:5.2f}  {person}".format(**m) for m in answer["matches"]
        )
    return dict(threshold=gallery.threshold, photos=answers), "\n".join(lines)


def index(args: argparse.Namespace) -> Result:
    """Build a FAISS index, and measure how much of the exact search it finds."""
    flags = given(args, "factory", "nprobe", "candidates", "landmarks")
    done = apis.write_index(_open(args), open_photos(args), args.out, k=args.top, **flags)
    titles = dict(best="the best match", top_k=f"the best {args.top}", known="known people")
    shown = ", ".join(f"{titles[k]} {v:.1%}" for k, v in done["recall"].items() if v is not None)
    return done, f"Wrote {args.out}. Recall: {shown}"


def move(args: argparse.Namespace) -> Result:
    """Copy a gallery for another model of the same space, and renew its threshold."""
    source = apis.Gallery(args.gallery)
    galleries = dict(after=source.moved(args.out, open_inferencer(args)))
    if args.old:
        old = apis.FaceInferencer(args.old, args.device, not args.no_flip, args.detector)
        galleries = dict(before=apis.Gallery(args.gallery, old), **galleries)
    fpir, done = args.fpir or source.fpir or 0.01, {}
    for when, gallery in galleries.items():
        done[when] = gallery.calibrate(open_photos(args), fpir, args.landmarks)
        done[when].update(gallery.errors(open_photos(args), args.landmarks))
    galleries["after"].save()
    lines = [f"Wrote {args.out}, with {len(source):,} people. At an FPIR of {fpir:g}:"]
    errors = (
        "; of {probes:,} probes, {fnir:.1%} are missed and {rank1_error:.1%} rank another first"
    )
    for when, found in done.items():
        text = (
            "{0}: the threshold is {threshold:.4g}" if found["threshold"] else "{0}: no threshold"
        )
        lines.append((text + errors * bool(found["probes"])).format(when, **found))
    if not (args.old and done["after"]["probes"]):
        lines.append("To see the change in error, give --from and new photos of enrolled people.")
    return dict(done, out=args.out, people=len(source)), "\n".join(lines)


def remove(args: argparse.Namespace) -> Result:
    """Remove people, and their vectors, from the file."""
    gallery = _open(args)
    for person in args.people:
        gallery.remove(person)
    gallery.save()
    done = dict(removed=args.people, people=len(gallery))
    return done, f"Removed {', '.join(args.people)}; {len(gallery):,} people are left."


def list_people(args: argparse.Namespace) -> Result:
    """List the people, and how many images each has."""
    gallery = _open(args)
    people = dict(sorted(gallery.people().items()))
    text = "\n".join(f"{count}\t{person}" for person, count in people.items())
    return dict(people=people, threshold=gallery.threshold), text
