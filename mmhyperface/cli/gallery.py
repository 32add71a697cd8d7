"""``mmhyperface gallery``: enrolling people, and searching for them."""

from collections import Counter
from pathlib import Path
from typing import Any

from mmhyperface import apis
from mmhyperface.cli import arguments as a
from mmhyperface.cli.arguments import Args, Result, call, command, flag
from mmhyperface.cli.deploy import inference, open_inferencer
from mmhyperface.errors import InputError

_FILE = flag("gallery", "its file")
_MODEL = flag("model", "the gallery's checkpoint") | _FILE
_PERSON = flag("person", "someone who is enrolled")
_FEWEST_PROBES, _TOLERANCE = 20, 0.05
_RANKING = flag("--top", "how many matches", 5) | flag(
    "--candidates", "the fewest taken from an index", 100
)


def _open(args: Args, new: bool = False) -> Any:
    if not new and not Path(args.gallery).expanduser().exists():
        raise InputError(f"There is no gallery {args.gallery}. Start one with 'gallery enrol'.")
    model = open_inferencer(args) if "model" in args else None
    return apis.Gallery(args.gallery, model, in_memory=getattr(args, "sets", False))


@command(
    "gallery enrol",
    "model.pth staff.gallery a.jpg b.jpg --person Ada",
    _MODEL | inference("images, or folders, lists or packs of them; or .npz embeddings"),
    flag("--person", "whom they show (default: each one's folder or label)"),
    flag("--force", "also take poor photos, unlike ones, and a known face under a new name", False),
)
def enrol(args: Args) -> Result:
    """Add photos or embeddings to people's templates, starting the gallery if there is none."""
    gallery = _open(args, new=True)
    if any(name.lower().endswith(".npz") for name in args.photos):
        added = gallery.enrol_file(args.photos, args.person, args.person_level, args.force)
        gallery.save()
        text = f"{args.gallery} holds {len(gallery):,} people. Embeddings: {added:,} enrolled."
        return dict(enrolled=added, people=len(gallery)), text
    photos = gallery.enrol(a.open_photos(args), args.person, args.landmarks, args.force)
    counts = Counter(photo["status"] for photo in photos)
    reasons = [photo["reason"] for photo in photos if photo["status"] == "refused"]
    if len(reasons) == len(photos):
        raise InputError(f"Nothing was enrolled. {' '.join(reasons[:3])}")
    gallery.save()
    done = {status: counts[status] for status in ("enrolled", "unchanged", "refused")}
    text = ", ".join(f"{count:,} {status}" for status, count in done.items())
    lines = [f"{args.gallery} holds {len(gallery):,} people. Photos: {text}.", *reasons]
    return dict(done, people=len(gallery), photos=photos), "\n".join(lines)


@command(
    "gallery calibrate",
    "model.pth staff.gallery strangers --fpir 0.01",
    _MODEL | inference("people who are not enrolled"),
    flag("--fpir", "the share of strangers who may be taken for known", 0.01),
)
def calibrate(args: Args) -> Result:
    """Set the threshold for "unknown" from photos of strangers."""
    gallery = _open(args)
    done = gallery.calibrate(a.open_photos(args), args.fpir, args.landmarks)
    gallery.save()
    text = "The threshold for an FPIR of {fpir:g} is {0}, from {strangers:,} photos of {people:,} "
    text += "strangers; "
    threshold = "not set" if done["threshold"] is None else f"{done['threshold']:.4g}"
    return done, (text + "{left_out:,} were left out.").format(threshold, **done)


@command(
    "gallery search",
    "model.pth staff.gallery door.jpg",
    _MODEL | inference() | _RANKING,
    flag("--index", "from 'gallery index' (default: search exactly)", metavar="FILE"),
    flag("--sets", "each folder or list is frames of one person, and gets one answer", False),
)
def search(args: Args) -> Result:
    """Say whom each photo shows: someone known, unknown, or unsure."""
    gallery, lines = _open(args), []
    found = apis.read_index(args.index, gallery) if args.index else None
    options = args.top, args.landmarks, found, args.candidates
    if args.sets:
        answers = [gallery.search_set(a.open_photos(args, own), *options) for own in args.photos]
    else:
        answers = gallery.search(a.open_photos(args), *options)
    for answer in answers:
        verdict = answer["decision"] + (f", {answer['person']}" if answer["person"] else "")
        box = "".join(f" {side:.0f}" for side in answer.get("box") or ())
        lines.append(f"{answer['name']}{box and ', box' + box}: {verdict}. {answer['reason']}")
        lines += (f"  Left out: {own['reason']}" for own in answer.get("left_out", ()))
        lines += (
            "  {score:10.2f}  cosine {cosine:5.2f}  {person}".format(**m) for m in answer["matches"]
        )
    return dict(threshold=gallery.threshold, photos=answers), "\n".join(lines)


@command(
    "gallery index",
    "model.pth staff.gallery probes --out staff.index",
    _MODEL | inference("probes, to measure the recall on") | _RANKING | a.out("the FAISS index"),
    flag("--factory", "a FAISS factory string (default: by the gallery's size)"),
    flag("--nprobe", "inverted lists to visit", 32),
)
def index(args: Args) -> Result:
    """Build a FAISS index, and measure how much of the exact search it finds."""
    done = call(apis.write_index, args, gallery=_open(args), probes=a.open_photos(args), k=args.top)
    titles = dict(best="the best match", top_k=f"the best {args.top}", known="known people")
    shown = ", ".join(f"{titles[k]} {v:.1%}" for k, v in done["recall"].items() if v is not None)
    return done, f"Wrote {args.out}. Recall: {shown}"


@command(
    "gallery move",
    "model.pth staff.gallery new_photos --from old.pth --out new.gallery",
    _MODEL | inference("strangers, and new photos in enrolled people's folders"),
    a.out("the gallery to write for the model, which shares its space"),
    flag("--from", "the model so far, to compare the errors", dest="old", metavar="MODEL"),
    flag("--fpir", "default: the gallery's, or 0.01", type=float),
)
def move(args: Args) -> Result:
    """Copy a gallery for another model of its space, if known people show it to be as good."""
    source = apis.Gallery(args.gallery)
    galleries = dict(after=source.moved(args.out, open_inferencer(args)))
    if args.old:
        own = dict(model=args.old, flip=not args.no_flip, calibration=None, similarity=None)
        old = call(apis.FaceInferencer, args, **own)
        galleries = dict(before=apis.Gallery(args.gallery, old), **galleries)
    fpir, done = args.fpir or source.fpir or 0.01, {}
    for when, gallery in galleries.items():
        done[when] = gallery.calibrate(a.open_photos(args), fpir, args.landmarks)
        done[when].update(gallery.errors(a.open_photos(args), args.landmarks))
    if (probes := done["after"]["probes"]) < (needed := min(_FEWEST_PROBES, len(source))):
        raise InputError(
            f"{probes} new photos of enrolled people cannot show that the move works. Give "
            f"{needed} or more, in their folders; or re-enrol everyone with the new model."
        )
    errors = "{0}, {fnir:.1%} of {probes:,} are missed and {rank1_error:.1%} rank another first"
    lines = [errors.format(when.title(), **found) + "." for when, found in done.items()]
    before = done.get("before", dict(fnir=0, rank1_error=0))
    if any(done["after"][key] > before[key] + _TOLERANCE for key in ("fnir", "rank1_error")):
        compare = "" if args.old else " If the old model missed as many, show that with --from."
        raise InputError(
            f"{args.out} was not written, as it would be worse. {' '.join(lines)} Re-enrol "
            f"everyone's photos with the new model.{compare}"
        )
    galleries["after"].save()
    wrote = f"Wrote {args.out}, with {len(source):,} people. At an FPIR of {fpir:g}:"
    return dict(done, out=args.out, people=len(source)), "\n".join([wrote, *lines])


@command("gallery rename", "staff.gallery 17 Ada", _FILE, _PERSON, flag("name", "a new one"))
def rename(args: Args) -> Result:
    """Give a person another name."""
    (gallery := _open(args)).rename(args.person, args.name)
    gallery.save()
    return dict(person=args.name, people=len(gallery)), f"{args.person} is now {args.name}."


@command("gallery merge", "staff.gallery Addy Ada", _FILE, _PERSON, flag("name", "the one to keep"))
def merge(args: Args) -> Result:
    """Make two people one, under the second's name."""
    (gallery := _open(args)).merge(args.person, args.name)
    gallery.save()
    return dict(person=args.name, people=len(gallery)), f"{args.person} is now {args.name} too."


@command("gallery remove", "staff.gallery Ada", _FILE, flag("people", "their names", nargs="+"))
def remove(args: Args) -> Result:
    """Remove people, and their vectors, from the file."""
    gallery = _open(args)
    for person in args.people:
        gallery.remove(person)
    gallery.save()
    done = dict(removed=args.people, people=len(gallery))
    return done, f"Removed {', '.join(args.people)}; {len(gallery):,} people are left."


@command("gallery list", "staff.gallery", _FILE)
def list_people(args: Args) -> Result:
    """List the people, and how many images each has."""
    gallery = _open(args)
    people = dict(sorted(gallery.people().items()))
    text = "\n".join(f"{count}\t{person}" for person, count in people.items())
    return dict(people=people, threshold=gallery.threshold), text
