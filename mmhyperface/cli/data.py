"""The subcommands that prepare data."""

from mmhyperface import apis
from mmhyperface.cli import arguments as a
from mmhyperface.cli.arguments import Args, Result, call, command, flag


@command("inspect", "faces_emore/train.rec", a.faces(), flag("--max-images", "to decode", 100_000))
def inspect(args: Args) -> Result:
    """Say what a data set holds and what is wrong with it."""
    found = apis.inspect_faces(a.open_data(args, check=False), args.max_images)
    lines = [
        "{source}: a {kind} of {images:,} images of {identities:,} people".format(**found),
        "Images a person: {min:g} to {max:g}, median {median:g}".format(
            **found["images_per_person"]
        ),
        f"Decoded {found['decoded']:,} images" + (":" if found["problems"] else "; all is well."),
    ]
    for problem in found["problems"]:
        lines += [f"- {problem['message']}", *(f"    {place}" for place in problem["examples"])]
    return found, "\n".join(lines)


@command("pack", "my_faces --out my_pack", a.faces(), a.out("a .rec, or a folder for train.rec"))
def pack(args: Args) -> Result:
    """Write a folder or a list as a RecordIO pack that MXNet and arcface_torch read."""
    done = apis.pack(a.open_data(args), args.out)
    text = "Wrote {images:,} images of {num_classes:,} people to {out}; skipped {skipped:,}"
    return done, text.format(**done)


@command(
    "crop",
    "photos --detector yunet --out crops",
    a.faces("photos", "an image, or a folder, list or pack of them"),
    a.out("the folder for the crops, as PNG files") | a.ALL_FACES,
    flag("--sheet", "also draw some crops here, to check by eye", metavar="PNG"),
)
def crop(args: Args) -> Result:
    """Cut aligned 112×112 crops out of photos, keeping their folders."""
    done = call(apis.crop, args, source=a.open_photos(args))
    text = "Wrote {crops:,} crops to {out}. Left out: {0:,} failed, {1:,} with several faces"
    text += "\nSheet: {sheet}" * bool(args.sheet)
    return done, text.format(len(done["failed"]), len(done["several_faces"]), **done)


@command(
    "pairs",
    "my_faces --out pairs.txt",
    a.faces() | a.out("the list to write"),
    flag("--count", "at most", 6000),
    flag("--seed", "of the draw", 0, type=a.whole),
)
def pairs(args: Args) -> Result:
    """Draw a balanced list of pairs in ten folds from labelled faces."""
    done = call(apis.draw_pairs, args, data=a.open_data(args))
    return done, "Wrote {pairs:,} pairs, half of them of one person, to {out}".format(**done)


@command(
    "audit",
    "student.pth faces_emore --test lfw.bin --out audit",
    a.MODELS,
    a.faces(),
    a.out("a folder for the cleaned set, the tables and the sheets"),
    flag("--test", "drop the people of these sets", nargs="+", action="extend", metavar="DATA"),
)
def audit(args: Args) -> Result:
    """Write a training set without copies, wrong labels or a test set's people."""
    data, tests = a.open_data(args), [a.open_other(args, own) for own in args.test or ()]
    done = apis.audit(args.model, data, args.out, test=tests)
    reasons = ", ".join(f"{reason} {count:,}" for reason, count in done["reasons"].items())
    root = f", data_root={done['data_root']!r}" * bool(done["data_root"])
    return done, (
        "{nearer_another_person:,} of {images:,} images lie nearer another person than their own; "
        "skipped {skipped:,}.\nTable: {table}\nSheet: {sheet}\n"
        "Dropped {dropped:,} and relabelled {relabelled:,}: {0}.\n"
        "Table: {changes}\nSheet: {changes_sheet}\n"
        "Kept {kept:,} images of {num_classes:,} people. To train on them, give the dataset "
        "ann_file={clean!r}{1}"
    ).format(reasons, root, **done)
