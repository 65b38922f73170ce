"""The context of an authenticated console request: its principal, form data and response helpers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import IO
from urllib.parse import urlencode

from fastapi import Request, Response
from fastapi.responses import RedirectResponse
from starlette.datastructures import FormData, UploadFile

from app.console.cookies import SESSION_COOKIE
from app.console.rendering import render_template
from app.errors import LendscoreError, NotFound
from app.services.approvals.schemas import ApprovalOverview
from app.services.auth.principal import Principal
from app.services.context import Context
from app.services.server_state import ServerState


@dataclass
class ConsoleRequestContext:
    request: Request
    server_state: ServerState
    caller: Principal
    csrf_token: str
    products: Sequence[str]
    selected_product: str | None  # None until a product exists
    form: FormData
    approvals: ApprovalOverview = field(default_factory=ApprovalOverview)  # loaded for analysts and admins

    @property
    def requires_approvals(self) -> bool:
        return self.selected_product in self.approvals.products_requiring_approvals

    @property
    def context(self) -> Context:
        return self.server_state.context

    @property
    def session_token(self) -> str:
        return self.request.cookies[SESSION_COOKIE]

    @property
    def product(self) -> str:
        if self.selected_product is None:
            raise NotFound("There is no product yet.", code="no_products")
        return self.selected_product

    def get_form_value(self, name: str) -> str:
        value = self.form.get(name)
        return value.replace("\r\n", "\n") if isinstance(value, str) else ""

    def get_form_values(self, name: str) -> list[str]:
        return [value for value in self.form.getlist(name) if isinstance(value, str)]

    def get_nonempty_values(self, *names: str) -> dict[str, str]:
        return {name: text for name in names if (text := self.get_form_value(name).strip())}

    def get_query_values(self, *names: str) -> dict[str, str]:
        """Return those of the query parameters `names` that are not empty."""
        return {name: text for name in names if (text := self.request.query_params.get(name))}

    def get_prefixed_values(self, prefix: str) -> dict[str, str]:
        """Return the non-empty form values whose names start with `prefix`, keyed by name without it."""
        values = self.get_nonempty_values(*(name for name in self.form if name.startswith(prefix)))
        return {name.removeprefix(prefix): text for name, text in values.items()}

    def get_upload(self, name: str) -> tuple[str, IO[bytes]] | None:
        """Return the file name and open file of upload `name`, or None if no file was selected."""
        upload = self.form.get(name)
        if isinstance(upload, UploadFile) and upload.filename:
            return upload.filename, upload.file
        return None

    def build_url(self, path: str, **query: object) -> str:
        """Build the console URL of `path`, preserving the selected product and omitting None values."""
        parameters = {
            name: value
            for name, value in {"product": self.selected_product, **query}.items()
            if value is not None
        }
        return f"/console{path}?{urlencode(parameters)}" if parameters else f"/console{path}"

    def redirect(self, path: str, **query: object) -> Response:
        return RedirectResponse(self.build_url(path, **query), 303)

    def render_page(
        self, template: str, error: LendscoreError | None = None, **variables: object
    ) -> Response:
        """Render `template`. With `error`, the form keeps its submitted values and shows each field error."""
        field_errors = (
            {field_error.field: field_error.detail for field_error in error.errors} if error else {}
        )
        return render_template(
            template, request_context=self, error=error, field_errors=field_errors, **variables
        )
