"""The bytes of a stored model: a joblib file of built-in types only, so that loading runs no code."""

import hashlib
import io
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn
lazy import pickletools

lazy import joblib  # a serving process only loads

from app.artifacts.codec import decode_part, encode_part
from app.artifacts.format_1 import upgrade_format_1
from app.errors import DamagedArtifact
from app.scoring.baseline import Baseline
from app.scoring.model import Model

FORMAT_VERSION = 2
# By format: the function that converts a stored document to the current format.
_UPGRADES: dict[int, Callable[[dict[str, Any]], dict[str, Any]]] = {1: upgrade_format_1, FORMAT_VERSION: dict}


@dataclass(frozen=True)
class Artifact:
    model: Model
    baseline: Baseline


class _RestrictedUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError("only built-in types are allowed")


def _unpickle_builtins(content: bytes) -> Any:
    return _RestrictedUnpickler(io.BytesIO(content)).load()


def compute_checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def dump_artifact(artifact: Artifact) -> bytes:
    buffer = io.BytesIO()
    document = {
        "format": FORMAT_VERSION,
        "model": encode_part(artifact.model),
        "baseline": encode_part(artifact.baseline),
    }
    joblib.dump(document, buffer)
    _unpickle_builtins(buffer.getvalue())  # never store what could not be loaded
    return buffer.getvalue()


def _check_no_shared_containers(content: bytes) -> None:
    """Raise if the pickle refers twice to anything but text or bytes: nested references expand exponentially."""
    is_text_by_memo_index: list[bool] = []
    previous_types: list[pickletools.StackObject] = []
    for opcode, argument, _ in pickletools.genops(content):
        if opcode.name == "MEMOIZE":
            is_text_by_memo_index.append(previous_types in ([pickletools.pyunicode], [pickletools.pybytes]))
        elif opcode.name.endswith(("PUT", "DUP")) or (
            opcode.name.endswith("GET") and not is_text_by_memo_index[argument]  # type: ignore[index]
        ):
            raise pickle.UnpicklingError("a container is referenced more than once")
        previous_types = opcode.stack_after


def load_artifact(content: bytes) -> Artifact:
    return _load_with_format(content, is_trusted=True)[0]


def load_untrusted_artifact(content: bytes) -> tuple[Artifact, int]:
    """Load a file from another installation. Also return its format."""
    return _load_with_format(content, is_trusted=False)


def _load_with_format(content: bytes, *, is_trusted: bool) -> tuple[Artifact, int]:
    try:
        if not is_trusted:
            _check_no_shared_containers(content)
        document = _unpickle_builtins(content)
        format_version = int(document["format"])
        if format_version <= FORMAT_VERSION:
            document = _UPGRADES[format_version](document)
            return Artifact(decode_part(document["model"]), decode_part(document["baseline"])), format_version
    except Exception:  # a damaged pickle can raise almost any exception
        raise DamagedArtifact("This is not a Lendscore model file, or it is damaged.") from None
    raise DamagedArtifact(
        f"The model file has format {format_version}, and this Lendscore reads up to {FORMAT_VERSION}. "
        "Upgrade Lendscore.",
        code="artifact_too_new",
    )
