"""Error responses as RFC 9457 problem documents. They never echo request values."""

from http import HTTPStatus
from typing import Any

import msgspec
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import iter_route_contexts
from pydantic import TypeAdapter
from starlette.exceptions import HTTPException

from app import errors
from app.errors import InvalidInput, LendscoreError
from app.http.schemas import Problem
from app.schema.validation import convert_pydantic_errors
from app.services.online_scoring.metrics import ServerMetrics

MEDIA_TYPE = "application/problem+json"
_STATUS_BY_ERROR: dict[type[LendscoreError], int] = {
    errors.NotAuthenticated: 401,
    errors.NotAllowed: 403,
    errors.NotFound: 404,
    errors.Conflict: 409,
    errors.DamagedArtifact: 409,
    errors.PreconditionFailed: 412,
    errors.TooLarge: 413,
    errors.InvalidInput: 422,
    errors.TooManyAttempts: 429,
    errors.Unavailable: 503,
}
_HEADERS_BY_STATUS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "60"},
    503: {"Retry-After": "1"},
}
_SCHEMA_REFERENCE = "#/components/schemas/{model}"
# FastAPI's `"model": Problem` would declare the route's success media type instead of `MEDIA_TYPE`.
_PROBLEM_CONTENT = {MEDIA_TYPE: {"schema": {"$ref": _SCHEMA_REFERENCE.format(model=Problem.__name__)}}}
PROBLEM_RESPONSES: dict[int | str, dict[str, Any]] = {
    "4XX": {"description": "The request was rejected; nothing was stored.", "content": _PROBLEM_CONTENT},
    "500": {"description": "Internal server error.", "content": _PROBLEM_CONTENT},
    "503": {"description": "Temporarily unavailable; retry the request.", "content": _PROBLEM_CONTENT},
}


def get_http_status(error: LendscoreError) -> int:
    return next((_STATUS_BY_ERROR[base] for base in type(error).__mro__ if base in _STATUS_BY_ERROR), 500)


def build_problem(error: LendscoreError, status: int | None = None) -> Problem:
    status = status or get_http_status(error)
    problem = Problem(
        type="about:blank",
        title=HTTPStatus(status).phrase,
        status=status,
        code=error.code,
        detail=error.message,
    )
    if error.errors or status == HTTPStatus.UNPROCESSABLE_CONTENT:
        problem["errors"] = [
            {"field": field_error.field, "detail": field_error.detail} for field_error in error.errors
        ]
    return problem


def build_problem_response(
    error: LendscoreError, metrics: ServerMetrics, status: int | None = None
) -> Response:
    problem = build_problem(error, status)
    metrics.count_error(error.code)
    headers = _HEADERS_BY_STATUS.get(problem["status"])
    return Response(msgspec.json.encode(problem), problem["status"], headers, MEDIA_TYPE)


def build_internal_error() -> LendscoreError:
    return LendscoreError("Internal server error; see the server log.", code="internal_error")


def convert_validation_error(error: RequestValidationError) -> InvalidInput:
    """Convert `error` without the input values, which FastAPI's default response would echo."""
    details = [
        detail | {"loc": () if detail["type"] == "json_invalid" else detail["loc"][1:]}
        for detail in error.errors()
    ]
    return InvalidInput.from_field_errors(*convert_pydantic_errors(details, "body"))


def _add_problem_schema(app: FastAPI) -> None:
    """Add the components that `PROBLEM_RESPONSES` references to the OpenAPI document of `app`."""
    build_base_document = app.openapi

    def build_document() -> dict[str, Any]:
        document = build_base_document()
        schema = TypeAdapter(Problem).json_schema(ref_template=_SCHEMA_REFERENCE)
        document["components"]["schemas"] |= schema.pop("$defs") | {Problem.__name__: schema}
        return document

    app.openapi = build_document  # type: ignore[method-assign]


def _list_methods(app: FastAPI, path: str) -> list[str]:
    """List the HTTP methods of all routes that match `path`."""
    routes = [route for route in iter_route_contexts(app.routes) if route.path_regex.match(path)]
    return sorted({method for route in routes for method in route.methods or ()})


def register_error_handlers(app: FastAPI, metrics: ServerMetrics) -> None:
    """Make `app` respond to every error with a `Problem`, and document that schema."""
    _add_problem_schema(app)

    @app.exception_handler(LendscoreError)
    async def handle_lendscore_error(_: Request, error: LendscoreError) -> Response:
        return build_problem_response(error, metrics)

    @app.exception_handler(RequestValidationError)
    async def handle_validation_error(_: Request, error: RequestValidationError) -> Response:
        return build_problem_response(convert_validation_error(error), metrics)

    @app.exception_handler(HTTPException)
    async def handle_http_exception(request: Request, error: HTTPException) -> Response:
        status = HTTPStatus(error.status_code)
        response = build_problem_response(
            LendscoreError(f"{status.description}.", code=status.name.lower()), metrics, status
        )
        response.headers.update(error.headers or {})
        if status == HTTPStatus.METHOD_NOT_ALLOWED and (methods := _list_methods(app, request.scope["path"])):
            response.headers["Allow"] = ", ".join(methods)  # Starlette lists only the first matching route's
        return response

    @app.exception_handler(Exception)
    async def handle_unexpected_error(_: Request, __: Exception) -> Response:
        return build_problem_response(build_internal_error(), metrics)
