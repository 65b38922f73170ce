"""POST /score and POST /score/batch."""

from typing import Any

import msgspec
from fastapi import Request, Response
from pydantic import BaseModel
from starlette.types import Receive, Scope, Send

from app.api.schemas import BatchScoreResponse, ScoreResponse
from app.errors import LendscoreError
from app.http.body_limits import MAX_BATCH_BODY_BYTES, MAX_BODY_BYTES, read_body
from app.http.guards import (
    BatchScorer,
    Scorer,
    ServerStateDependency,
    authenticate_bearer,
    create_guarded_router,
    parse_bearer_key,
)
from app.http.problems import build_problem, build_problem_response
from app.schema.json_parsing import parse_json
from app.services.auth.api_keys import hash_key
from app.services.auth.permissions import Permission
from app.services.auth.principal import Principal
from app.services.identifiers import parse_idempotency_header
from app.services.online_scoring.batch_requests import decide_batch
from app.services.online_scoring.schemas import (
    KeyedScoreRequest,
    ScoreRequest,
    Submission,
    build_single_submission,
)
from app.services.server_state import ServerState

router = create_guarded_router("Scoring")
_JSON_CONTENT_TYPE = (b"content-type", b"application/json")


def parse_submission(
    principal: Principal, headers: dict[bytes, bytes], body: bytes | bytearray
) -> Submission:
    idempotency_key = parse_idempotency_header(headers.get(b"idempotency-key", b""))
    return build_single_submission(parse_json(body), principal.idempotency_scope, idempotency_key)


def get_cached_scorer(server_state: ServerState, headers: dict[bytes, bytes]) -> Principal | None:
    """Return None if the key is uncached or may not score; `handle_score_request` handles those cases."""
    principal = server_state.key_cache.get_cached_principal(
        hash_key(parse_bearer_key(headers.get(b"authorization", b"")))
    )
    return principal if principal is not None and principal.has_permission(Permission.SCORE) else None


async def handle_score_request(server_state: ServerState, scope: Scope, receive: Receive, send: Send) -> None:
    """Serve /score as a raw ASGI endpoint, which the server calls ahead of FastAPI's slower router."""
    headers = dict(scope["headers"])
    try:
        principal = await authenticate_bearer(server_state, headers.get(b"authorization", b""), scope)
        principal.require_permission(Permission.SCORE)
        body = await read_body(receive, MAX_BODY_BYTES, headers.get(b"content-length"))
        response_body = await server_state.batcher.decide_one(parse_submission(principal, headers, body))
    except LendscoreError as error:
        await build_problem_response(error, server_state.metrics)(scope, receive, send)
        return
    length_header = (b"content-length", b"%d" % len(response_body))
    await send({"type": "http.response.start", "status": 200, "headers": [_JSON_CONTENT_TYPE, length_header]})
    await send({"type": "http.response.body", "body": response_body})


class _DeferredScoreResponse(Response):
    """Runs `handle_score_request` when sent, so that the FastAPI route and the raw endpoint share it."""

    def __init__(self, server_state: ServerState) -> None:
        super().__init__()
        self._server_state = server_state

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await handle_score_request(self._server_state, scope, receive, send)


def _describe_json_body(schema: dict[str, Any]) -> dict[str, Any]:
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


def _build_list_schema(name: str, item_model: type[BaseModel]) -> dict[str, Any]:
    properties = {name: {"type": "array", "items": item_model.model_json_schema()}}
    return {"type": "object", "properties": properties, "required": [name], "additionalProperties": False}


_IDEMPOTENCY_KEY_HEADER = {
    "name": "Idempotency-Key",
    "in": "header",
    "schema": {"type": "string"},
    "description": "The same key and body return the stored response.",
}


@router.post(
    "/score",
    name="score",
    response_model=ScoreResponse,
    openapi_extra=_describe_json_body(ScoreRequest.model_json_schema())
    | {"parameters": [_IDEMPOTENCY_KEY_HEADER]},
)
async def score_application(_: Scorer, server_state: ServerStateDependency) -> Response:
    """Decide one application. The response is sent only after the decision is committed."""
    return _DeferredScoreResponse(server_state)


@router.post(
    "/score/batch",
    response_model=BatchScoreResponse,
    openapi_extra=_describe_json_body(_build_list_schema("requests", KeyedScoreRequest)),
)
async def score_batch(
    principal: BatchScorer, server_state: ServerStateDependency, request: Request
) -> Response:
    """Decide many applications. Each is logged, and an invalid one gets an `error` at its index."""
    body = await read_body(request.receive, MAX_BATCH_BODY_BYTES)  # `request.body()` would hold two copies
    results = await decide_batch(server_state.batcher, body, principal.idempotency_scope)
    items = (
        item if isinstance(item, bytes) else msgspec.json.encode({"error": build_problem(item)})
        for item in results
    )
    return Response(b'{"results":[%b]}' % b",".join(items), media_type="application/json")
