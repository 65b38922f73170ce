"""A bundle's bytes: a ZIP archive whose manifest has the format and each other member's SHA-256."""

import io
import zipfile
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import BaseModel, Field, ValidationError

from app.artifacts.format import compute_checksum
from app.errors import InvalidInput, TooLarge
from app.schema.spec import Spec
from app.schema.validation import MAX_TOML_CHARACTERS, StrictModel, convert_pydantic_errors
from app.services.registry.schemas import ModelMetrics

BUNDLE_FORMAT = 1
POLICY_MEMBER = "policy.toml"
_MANIFEST_MEMBER, _MODEL_MEMBER, _RUN_MEMBER = "manifest.json", "model.joblib", "run.json"
_SPEC_MEMBER, _REPORT_MEMBER = "spec.json", "report.html"
_MAX_MEMBER_BYTES = frozendict(
    {
        _MANIFEST_MEMBER: 1 << 20,
        _MODEL_MEMBER: 256 << 20,
        _RUN_MEMBER: 4 << 20,
        _SPEC_MEMBER: 16 << 20,
        _REPORT_MEMBER: 64 << 20,
        POLICY_MEMBER: 4 * MAX_TOML_CHARACTERS,
    }
)
MAX_BUNDLE_BYTES = sum(_MAX_MEMBER_BYTES.values())
_ZIP_SIGNATURE = b"PK\x03\x04"
_WORKBOOK_MARKERS = (b"xl/workbook.", b"opendocument.spreadsheet")  # stored uncompressed

_Count = Annotated[int, Field(ge=0, lt=2**31)]  # 0 loans: a points card imported without data
_Text = Annotated[str, Field(max_length=10_000, pattern=r"^[^\x00]*$")]


class BundleSummary(BaseModel):
    """The keys of a training summary that the promotion gates read. Other keys are dropped."""

    rows: _Count
    bad: _Count
    good: _Count
    test_rows: _Count
    doubtful_columns: dict[_Text, _Text] = {}
    leak_dependence: _Text = ""


class BundleRun(StrictModel):
    """The exported version, as its installation knew it."""

    product: _Text
    version: _Count
    metrics: ModelMetrics
    summary: BundleSummary
    policy_format: int


class _Manifest(BaseModel):
    kind: Literal["lendscore-bundle"]
    format: _Count
    sha256: object  # by member name in format 1; a later format may change it


@dataclass(frozen=True)
class Bundle:
    artifact: bytes
    run: BundleRun
    spec: Spec
    report: bytes
    policy_toml: str


def dump_bundle(bundle: Bundle) -> bytes:
    members = {
        _MODEL_MEMBER: bundle.artifact,
        _RUN_MEMBER: bundle.run.model_dump_json(indent=2, exclude_defaults=True).encode(),
        _SPEC_MEMBER: bundle.spec.model_dump_json(indent=2, exclude_defaults=True).encode(),
        _REPORT_MEMBER: bundle.report,
        POLICY_MEMBER: bundle.policy_toml.encode(),
    }
    checksums = {name: compute_checksum(content) for name, content in members.items()}
    manifest = _Manifest(kind="lendscore-bundle", format=BUNDLE_FORMAT, sha256=checksums)
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in {
            _MANIFEST_MEMBER: manifest.model_dump_json(indent=2).encode(),
            **members,
        }.items():
            _check_member_size(name, len(content))  # never write what could not be imported
            # The default timestamp of `ZipInfo` is constant, so equal versions give equal bytes.
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def build_damaged_error(cause: str) -> InvalidInput:
    return InvalidInput(f"The bundle is damaged: {cause}.", code="damaged_bundle")


def build_too_new_error(part: str, actual_format: int, max_format: int) -> InvalidInput:
    return InvalidInput(
        f"The {part} has format {actual_format}, and this Lendscore reads up to {max_format}. Upgrade Lendscore.",
        code="bundle_too_new",
    )


def _build_foreign_error(cause: str) -> InvalidInput:
    return InvalidInput(f"The file is not a Lendscore bundle: {cause}.", code="not_a_bundle")


def _check_member_size(name: str, byte_count: int) -> None:
    if byte_count > (max_bytes := _MAX_MEMBER_BYTES[name]):
        raise TooLarge(
            f"The bundle's {name} unpacks to {byte_count:,} bytes, and the limit is {max_bytes:,}."
        )


def _read_member(archive: zipfile.ZipFile, name: str) -> bytes:
    member = archive.getinfo(name)
    _check_member_size(name, member.file_size)
    # `zipfile` bounds the output of only these methods, and only if `read` is given a size.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise build_damaged_error(f"{name} has compression method {member.compress_type}, and not deflate")
    try:
        with archive.open(member) as stream:
            return stream.read(member.file_size + 1)
    except Exception:  # a damaged header or stream can raise almost any exception
        raise build_damaged_error(f"{name} cannot be unpacked") from None


def is_bundle(content: bytes) -> bool:
    """Return whether `content` is a ZIP archive, possibly truncated, and not a workbook."""
    return content.startswith(_ZIP_SIGNATURE) and not any(name in content for name in _WORKBOOK_MARKERS)


def _read_verified_members(content: bytes) -> dict[str, bytes]:
    try:
        archive = zipfile.ZipFile(io.BytesIO(content))
    except zipfile.BadZipFile, ValueError, NotImplementedError:
        raise build_damaged_error("its ZIP directory is truncated or corrupt") from None
    if _MANIFEST_MEMBER not in archive.namelist():
        raise _build_foreign_error(f"it has no {_MANIFEST_MEMBER}")
    try:
        manifest = _Manifest.model_validate_json(_read_member(archive, _MANIFEST_MEMBER))
    except ValidationError:
        raise _build_foreign_error(f"its {_MANIFEST_MEMBER} is another program's") from None
    if manifest.format > BUNDLE_FORMAT:
        raise build_too_new_error("bundle", manifest.format, BUNDLE_FORMAT)
    if sorted(archive.namelist()) != sorted(_MAX_MEMBER_BYTES):
        raise build_damaged_error(f"its members must be exactly {', '.join(_MAX_MEMBER_BYTES)}")
    checksums = manifest.sha256 if isinstance(manifest.sha256, dict) else {}
    members = {name: _read_member(archive, name) for name in _MAX_MEMBER_BYTES if name != _MANIFEST_MEMBER}
    for name, member_content in members.items():
        if compute_checksum(member_content) != checksums.get(name):
            raise build_damaged_error(f"{name} does not match its checksum")
    return members


def _parse_member[ModelT: BaseModel](model_class: type[ModelT], name: str, content: bytes) -> ModelT:
    try:
        return model_class.model_validate_json(content)
    except ValidationError as error:
        field_error = convert_pydantic_errors(error.errors(), "JSON")[0]
        raise InvalidInput(
            f"The bundle's {name} is invalid, or is from a newer Lendscore ({field_error}).",
            code="damaged_bundle",
        ) from None


def load_bundle(content: bytes) -> Bundle:
    """Verify and parse `content`. The model file and the policy are not parsed."""
    members = _read_verified_members(content)
    try:
        policy_toml = members[POLICY_MEMBER].decode()
    except UnicodeDecodeError:
        raise build_damaged_error(f"{POLICY_MEMBER} is not UTF-8 text") from None
    return Bundle(
        members[_MODEL_MEMBER],
        _parse_member(BundleRun, _RUN_MEMBER, members[_RUN_MEMBER]),
        _parse_member(Spec, _SPEC_MEMBER, members[_SPEC_MEMBER]),
        members[_REPORT_MEMBER],
        policy_toml,
    )
