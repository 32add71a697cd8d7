"""Files by their path, or on the Hugging Face hub as ``hf://owner/repo/file``."""

import posixpath
import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from mmhyperface.errors import InputError

# The grammar of huggingface_hub's parse_hf_uri. That function needs version 1 of the library,
# which cannot be installed beside transformers 4.
_ADDRESS = re.compile(
    r"hf:/+"  # ``Path`` leaves one slash.
    r"(?:(?P<kind>model|dataset|space|kernel)s/|(?!(?:model|dataset|space|kernel|bucket)s/))"
    r"(?P<repository>[^/@]+/[^/@]+)"
    r"(?:@(?P<revision>refs/(?:pr/\d+|convert/[\w.-]+)|(?!refs/(?:pr|convert)/)[^/]+))?"
    r"/(?P<file>.+)"
)


def on_hub(source: str | Path) -> bool:
    return str(source).startswith("hf:/")


def cache_folder() -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE).expanduser().resolve()


def local_file(source: str | Path) -> Path:
    """Return where a file lies on this machine. One on the hub is fetched into the hub's cache."""
    if not on_hub(source):
        return Path(source).expanduser()
    if not (found := _ADDRESS.fullmatch(str(source))):
        raise InputError(f"{source} names no file. Write hf://owner/repo/file.")
    from huggingface_hub import hf_hub_download

    kind, repository, revision, file = found.groups()
    try:
        return Path(
            hf_hub_download(
                repository, file, repo_type=kind, revision=revision and unquote(revision)
            )
        )
    except Exception as error:  # The hub's and the network's errors share no base class.
        raise InputError(
            f"Cannot fetch {file} from the Hugging Face repository {repository} "
            f"({type(error).__name__}). Check both names, and log in if it is private; or "
            "download it elsewhere, and give its file."
        ) from None


def beside(source: str | Path, name: str) -> Path | None:
    """Find a file by its path from the folder of another, if it is there."""
    with suppress(InputError):
        path = local_file(posixpath.join(posixpath.dirname(Path(source).as_posix()), name))
        return path if path.is_file() else None
    return None
