"""This host's cache of the model files. The database holds the originals."""

from contextlib import suppress
from pathlib import Path

from app.artifacts.format import compute_checksum
from app.atomic_files import replace_atomically


class ArtifactCache:
    def __init__(self, root: Path) -> None:
        self.root = root

    def get_model_path(self, product: str, version: int, family: str, sha256: str) -> Path:
        # The checksum in the name keeps two databases that share a directory from overwriting each other.
        return self.root / product / f"v{version}-{family}-{sha256[:8]}.joblib"

    def get_report_path(self, product: str, champion: int) -> Path:
        return self.root / product / f"v{champion}-report.html"

    def read(self, path: Path, sha256: str) -> bytes | None:
        """Return None if `path` cannot be read, or if its checksum is not `sha256`."""
        try:
            content = path.read_bytes()
        except OSError:
            return None
        return content if compute_checksum(content) == sha256 else None

    def write(self, path: Path, content: bytes) -> None:
        """Write `content` atomically, readable only by the owner."""
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        # A directory that is not empty, or that another user owns, keeps its mode.
        if not any(self.root.glob("[!.]*")):
            with suppress(PermissionError):
                self.root.chmod(0o700)
        path.parent.mkdir(mode=0o700, exist_ok=True)
        with replace_atomically(path, mode=0o400) as temporary_path:
            temporary_path.write_bytes(content)
