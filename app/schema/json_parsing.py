"""Parse a JSON request body, with errors that give the line and column."""

import json
from typing import Any

import msgspec

from app.errors import FieldError, InvalidInput

_decode_strict = msgspec.json.Decoder().decode


def parse_json(body: bytes | bytearray) -> Any:
    """Decode `body`, keeping integers exact. Raise `InvalidInput` with code `invalid_json` if it is malformed."""
    try:
        return _decode_strict(body)
    except ValueError, RecursionError:
        pass
    # The standard parser accepts NaN, 1e999 and lone surrogates, so validation can reject them by field name.
    try:
        return json.loads(body)
    except RecursionError:
        detail = "is nested too deeply"
    except json.JSONDecodeError as error:
        detail = f"is not valid JSON at line {error.lineno}, column {error.colno}"
    except ValueError:  # invalid UTF-8, or an integer beyond Python's digit limit
        detail = "is not valid JSON"
    raise InvalidInput.from_field_errors(FieldError("body", detail), code="invalid_json")
