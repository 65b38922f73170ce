"""POST, redirect, GET: a form's result is stored and shown at a URL, so Back and Reload send nothing again."""

from typing import Any, NamedTuple

import msgspec
from fastapi import Response
from starlette.datastructures import FormData

from app.console.request_context import ConsoleRequestContext
from app.errors import FieldError, LendscoreError
from app.services.jobs.temporary_files import load_temporary_file, save_temporary_file


class _StoredResult(msgspec.Struct):
    content: Any
    form: list[tuple[str, str]]
    error: tuple[str, str, list[FieldError]] | None  # message, code and field errors


class FormResult(NamedTuple):
    content: Any = None
    error: LendscoreError | None = None


def _build_scope(request_context: ConsoleRequestContext, path: str) -> str:
    """A result is readable only at its own path, so the guard of that route applies to it."""
    # An import names its product in the form, and may create the first one.
    return path if path == "/models/import" else f"{path} {request_context.product}"


def store_result(
    request_context: ConsoleRequestContext,
    path: str,
    content: object = None,
    error: LendscoreError | None = None,
) -> str:
    """Store `content` for the page at `path`, and return its id. With `error`, the form is stored too."""
    form = [
        (name, value)
        for name, value in request_context.form.multi_items()
        if error and isinstance(value, str) and name != "csrf"
    ]
    result = _StoredResult(content, form, (error.message, error.code, error.errors) if error else None)
    scope = _build_scope(request_context, path)
    return save_temporary_file(request_context.context, scope, msgspec.json.encode(result))


def redirect_to_result(
    request_context: ConsoleRequestContext,
    path: str,
    content: object = None,
    error: LendscoreError | None = None,
    fragment: str = "",
) -> Response:
    response = request_context.redirect(path, result=store_result(request_context, path, content, error))
    if fragment:
        response.headers["location"] += f"#{fragment}"
    return response


def load_result(request_context: ConsoleRequestContext, path: str | None = None) -> FormResult:
    """Load the result that the `result` query parameter names, if any. `path` defaults to the request's.

    On a GET request, the stored form becomes `request_context.form`.
    """
    request = request_context.request
    if not (result_id := request.query_params.get("result")):
        return FormResult()
    scope = _build_scope(request_context, path or request.url.path.removeprefix("/console"))
    encoded_result = load_temporary_file(request_context.context, scope, result_id)
    result = msgspec.json.decode(encoded_result, type=_StoredResult)
    if result.error is None:
        return FormResult(result.content)
    if request.method == "GET":
        request_context.form = FormData([*result.form])
    message, code, errors = result.error
    return FormResult(result.content, LendscoreError(message, code=code, errors=errors))
