"""The manifest: the list of files that one commit consists of, and how it is found."""

import msgspec

from scorewatch.errors import StoreError
from scorewatch.results.files import StoredFile
from scorewatch.storage.folder import MANIFEST, Folder

# Raise it whenever a table's columns or meaning change, so that an older release does not write to the store.
FORMAT = 3
# Where a store on S3 keeps its manifest, and where one on a disk does. A copy of either may turn up on the other.
PLACES = (MANIFEST, f"current/{MANIFEST}")


class Format(msgspec.Struct):
    """All that any release can expect of a manifest."""

    format: int


class Manifest(Format):
    """One commit. Generation 0 is the empty store, which is published before any file is written."""

    generation: int = 0
    files: list[StoredFile] = msgspec.field(default_factory=list)
    retired: dict[str, int] = msgspec.field(default_factory=dict)  # path -> the commit that dropped it
    columns: dict[str, list[str]] = msgspec.field(default_factory=dict)  # of each public table, in all its files
    marks: dict[str, str] = msgspec.field(default_factory=dict)  # the run state of formats 1 and 2


def latest_manifest(folder: Folder) -> tuple[Manifest | None, str | None]:
    """The newest commit that the folder holds, and the token that `Folder.publish` needs to follow it."""
    own = folder.manifest()
    found = {folder.manifest_path: own[0]} if own else {}
    for entry in folder.entries(copied_manifest(folder)):
        with folder.open(entry.path, entry.size) as file:
            found[entry.path] = file.read()
    manifests = [_decoded(content, folder, path) for path, content in found.items()]
    return max(manifests, key=lambda manifest: manifest.generation, default=None), own[1] if own else None


def copied_manifest(folder: Folder) -> str:
    """Where the manifest lies if the store was copied here from the other kind of storage."""
    return next(place for place in PLACES if place != folder.manifest_path)


def _decoded(content: bytes, folder: Folder, path: str) -> Manifest:
    try:
        if (found := msgspec.json.decode(content, type=Format).format) > FORMAT:
            raise StoreError(
                f"{folder.name()} is in format {found}, newer than this scorewatch knows ({FORMAT}). "
                "Upgrade scorewatch."
            )
        return msgspec.json.decode(content, type=Manifest)
    except msgspec.DecodeError as error:
        raise StoreError(f"{folder.name(path)} is damaged or not ours ({error}). Restore it from a backup.") from error
