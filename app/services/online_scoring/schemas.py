"""The scoring request that the API and the console share, and its result."""

from typing import Annotated, Any, NamedTuple

import msgspec
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, InstanceOf, StrictBool, WithJsonSchema

from app.errors import FieldError, InvalidInput, LendscoreError
from app.schema.nesting import check_storable_json
from app.schema.validation import validate_model
from app.services.identifiers import MAX_ID_LENGTH, Id

MAX_METADATA_BYTES = 16_384

DecisionResponse = bytes | LendscoreError  # the committed response as JSON, or the error

# The normaliser validates the contents, so pydantic need not copy them.
Application = Annotated[InstanceOf[dict[str, Any]], WithJsonSchema({"type": "object"})]


def _check_metadata(metadata: dict[str, Any]) -> dict[str, Any]:
    check_storable_json(metadata)
    if len(msgspec.json.encode(metadata)) > MAX_METADATA_BYTES:
        raise ValueError(f"must be at most {MAX_METADATA_BYTES:,} bytes of compact JSON")
    return metadata


class ScoreRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    application: Application = Field(description="One value per field; see GET /products/{product}/schema.")
    product: Id | None = Field(default=None, description="Defaults to the default product.")
    application_id: Id | None = Field(default=None, description="The caller's id; defaults to `decision_id`.")
    borrower_id: Id | None = Field(default=None, description="Lets the policy use this borrower's history.")
    metadata: Annotated[Application, AfterValidator(_check_metadata)] | None = Field(
        default=None,
        description="Any JSON object of at most 16 kB. Stored with the decision, and never scored.",
    )
    test: StrictBool = Field(
        default=False, description="Logged, but kept out of history, monitoring and training."
    )


class KeyedScoreRequest(ScoreRequest):
    idempotency_key: Id | None = None


class Submission(NamedTuple):
    request: ScoreRequest
    caller: str  # `Principal.idempotency_scope`; keys are unique within the `caller` column
    idempotency_key: str | None


def build_single_submission(content: object, caller: str, idempotency_key: str | None) -> Submission:
    if idempotency_key and not (len(idempotency_key) <= MAX_ID_LENGTH and idempotency_key.isprintable()):
        detail = f"must be printable text of at most {MAX_ID_LENGTH} characters"
        raise InvalidInput.from_field_errors(FieldError("Idempotency-Key", detail))
    return Submission(validate_model(ScoreRequest, content, "body"), caller, idempotency_key or None)


def build_batch_submission(content: object, caller: str) -> Submission:
    request = validate_model(KeyedScoreRequest, content, "request")
    return Submission(request, caller, request.idempotency_key or None)
