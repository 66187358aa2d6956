"""Turn what a build wrote into a layer of the cache."""

import copy
import tarfile
from collections import Counter
from pathlib import Path

from shaketable.core.errors import SandboxError
from shaketable.core.sandbox import Sandbox
from shaketable.sandbox.image import FILES, WORKSPACE
from shaketable.sandbox.launch import system_folders
from shaketable.sandbox.pack import OPAQUE
from shaketable.sandbox.sparse import SPARSE
from shaketable.sandbox.unpack import XATTR, Unpacker
from shaketable.support.threads import in_thread

# A folder of the task's own is copied for each sandbox up to this size, and overlaid beyond it.
MOST_COPIED_BYTES = 256 << 20
MOST_COPIED_FILES = 5000
_READ_MOSTLY = ("etc", "var", "opt", "root", "run", "dev")


async def save_layer(sandbox: Sandbox, entry: Path, workdir: str | None = "/") -> None:
    """With no `workdir` the layer will lie under another, so nothing of it is set apart to be copied."""
    changes = entry / "changes.tar.gz"
    if left_out := (await sandbox.freeze(changes)).left_out:
        raise SandboxError(f"The build made a file that is too deep or too large to keep: {left_out[0]}")
    await in_thread(_split, changes, entry, workdir and workdir.strip("/"))
    changes.unlink()


def _split(changes: Path, entry: Path, workdir: str | None) -> None:
    with tarfile.open(changes) as source:
        members = source.getmembers()
        copied = set() if workdir is None else _copied_names(members, workdir)
        if copied:
            folders_above = {str(parent) for name in copied for parent in Path(name).parents}
            with tarfile.open(entry / WORKSPACE, "w") as workspace:
                for member in members:
                    if member.name in copied or member.name in folders_above:
                        content = source.extractfile(member) if member.isreg() else None
                        workspace.addfile(_for_workspace(member, member.name in copied), content)
    (entry / FILES).mkdir()
    unpacker = Unpacker(lambda name: f"{entry}/{FILES}/{name}")
    unpacker.unpack(changes, lambda name: name not in copied)
    unpacker.finish()


def _for_workspace(member: tarfile.TarInfo, copied: bool) -> tarfile.TarInfo:
    """Holes are written out, and a folder that only leads to the copy must not hide the layer's files."""
    dropped = (SPARSE,) if copied else (SPARSE, XATTR + OPAQUE)
    plain = copy.copy(member)
    plain.pax_headers = {key: text for key, text in member.pax_headers.items() if not key.startswith(dropped)}
    return plain


def _copied_names(members: list[tarfile.TarInfo], workdir: str) -> set[str]:
    shared = (*system_folders(), *_READ_MOSTLY)

    def home_of(name: str) -> str | None:
        top = name.partition("/")[0]
        if top not in shared:
            return top
        return workdir if workdir and f"{name}/".startswith(f"{workdir}/") else None

    sizes: Counter[str | None] = Counter()
    counts: Counter[str | None] = Counter()
    overlaid: set[str | None] = {None}
    for member in members:
        sizes[home_of(member.name)] += member.size
        counts[home_of(member.name)] += 1
        # A hard link can't span two layers.
        if member.islnk() and home_of(member.linkname) != home_of(member.name):
            overlaid |= {home_of(member.linkname), home_of(member.name)}
    overlaid |= {top for top in counts if sizes[top] > MOST_COPIED_BYTES or counts[top] > MOST_COPIED_FILES}
    return {member.name for member in members if home_of(member.name) not in overlaid}
