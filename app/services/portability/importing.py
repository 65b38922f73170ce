"""Importing a file as a candidate model version."""

from pathlib import Path
from typing import IO

from app.errors import InvalidInput, TooLarge
from app.services.context import Context
from app.services.identifiers import parse_product_name
from app.services.portability.bundle_format import MAX_BUNDLE_BYTES, POLICY_MEMBER, is_bundle
from app.services.portability.schemas import CardOptions, ImportResult
from app.services.subprocesses import run_in_subprocess
lazy from app.services.portability.bundle_import import read_bundle  # these load polars
lazy from app.services.portability.card_import import import_card
lazy from app.services.portability.registration import register_imported_model

_POLICY_NOTES = frozendict(
    adopted="The product is new, and took the bundle's policy.",
    identical="The bundle's policy equals the live policy.",
    different="The bundle's policy differs from the live policy, which is unchanged, so decisions may differ "
    f"from the source's. To use it, extract {POLICY_MEMBER} from the bundle and save it as the policy.",
)


def import_model(
    context: Context,
    product: str,
    source: Path | bytes,
    actor: str,
    options: CardOptions | None = None,
    data: Path | bytes | None = None,
) -> ImportResult:
    """Import a bundle or a points card. `options` and the past loans in `data` are for a card."""
    product = parse_product_name(product)
    if isinstance(source, Path):
        with source.open("rb") as file:
            source = file.read(MAX_BUNDLE_BYTES + 1)
    if len(source) > MAX_BUNDLE_BYTES:
        raise TooLarge(f"The file is larger than {MAX_BUNDLE_BYTES >> 20} MiB.")
    options = options or CardOptions()
    if not is_bundle(source):
        return import_card(context, product, source, options, data, actor)
    if options.scale or options.spec or data is not None:
        raise InvalidInput("--scale, --data and --spec are for a points card, and the file is a bundle.")
    result = register_imported_model(context, product, read_bundle(source), actor)
    result["notes"].insert(0, _POLICY_NOTES[result["policy"]])
    return result


def import_model_upload(
    context: Context,
    product: str,
    file: IO[bytes],
    actor: str,
    options: CardOptions,
    data: IO[bytes] | None,
) -> ImportResult:
    """Call `import_model` for a serving process, in a child."""
    return run_in_subprocess(context, import_model, parse_product_name(product), file, actor, options, data)
