"""An image: layers in the cache, on top of the host's system folders."""

from dataclasses import dataclass
from pathlib import Path

from shaketable.core.hashing import digest
from shaketable.sandbox.cache import cache_root, cached
from shaketable.sandbox.launch import LAYERS, system_folders

FILES = "files"  # inside a cache entry
SKELETON = "skeleton"
WORKSPACE = "workspace.tar"
_RESOLVER = Path("/etc/resolv.conf")


@dataclass(frozen=True)
class Image:
    keys: tuple[str, ...]  # cache entries, from the top layer down to the host's

    def under(self, key: str) -> "Image":
        return Image((key, *self.keys))

    def beside(self, key: str) -> "Image":
        """With one more layer, which gives way to the task's own files."""
        return Image((self.keys[0], key, *self.keys[1:]))

    @property
    def workspace(self) -> Path | None:
        archive = cache_root() / self.keys[0] / WORKSPACE
        return archive if archive.exists() else None

    async def layer_paths(self, *, network: bool) -> list[str]:
        keys = (*self.keys, await _resolver_layer()) if network and _RESOLVER.exists() else self.keys
        return [f"{LAYERS}/{key}/{FILES}" for key in keys]

    def system_paths(self) -> dict[str, list[str]]:
        skeleton = f"{LAYERS}/{self.keys[-1]}/{SKELETON}"
        return {folder: [f"{skeleton}/{folder}", f"/{folder}"] for folder in system_folders()}


async def _resolver_layer() -> str:
    """Name servers change as a laptop moves, so no image holds them."""
    servers = _RESOLVER.read_text()

    async def write(entry: Path) -> None:
        (entry / FILES / "etc").mkdir(parents=True)
        (entry / FILES / "etc/resolv.conf").write_text(servers)
        (entry / FILES / "etc/resolv.conf").chmod(0o644)

    return (await cached(f"resolver-{digest(servers)[:16]}", write)).name
