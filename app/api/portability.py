"""Importing and exporting model versions."""

from typing import Annotated

from fastapi import Form, Query, Response, UploadFile
from pydantic import Field

from app.api.training import DataOptionsForm, read_spec_text
from app.http.guards import Analyst, ContextDependency, UploadingAnalyst, create_guarded_router
from app.http.responses import build_download_response
from app.schema.validation import validate_model
from app.services.portability.exporting import export_model
from app.services.portability.importing import import_model_upload
from app.services.portability.schemas import CardOptions, ExportOptions, ImportResult

router = create_guarded_router("Registry", "/admin")

_BINARY_CONTENT = {"schema": {"type": "string", "format": "binary"}}


class ImportForm(DataOptionsForm):
    file: UploadFile = Field(description="A bundle, or a points card as CSV or Excel.")
    scale: str | None = Field(
        default=None, description="A card's score, odds and points to double: 600,50,20."
    )
    data: UploadFile | None = Field(default=None, description="Past loans, to calibrate and measure a card.")
    spec: UploadFile | str | None = None


@router.post("/products/{product}/models/import", name="import_model")
def import_model_file(
    principal: UploadingAnalyst,
    context: ContextDependency,
    product: str,
    form: Annotated[ImportForm, Form(media_type="multipart/form-data")],
) -> ImportResult:
    """Import a bundle or a points card as a candidate version. Only a new product takes its policy or scale."""
    overrides = {name: getattr(form, name) for name in DataOptionsForm.model_fields}
    options = validate_model(
        CardOptions,
        {"scale": form.scale, "spec": read_spec_text(form.spec), "overrides": overrides},
        "options",
    )
    return import_model_upload(
        context, product, form.file.file, principal.name, options, form.data.file if form.data else None
    )


@router.get(
    "/products/{product}/models/{version}/export",
    name="export_model",
    response_class=Response,
    responses={200: {"content": {"application/octet-stream": _BINARY_CONTENT}}},
)
def export_model_file(
    principal: Analyst,
    context: ContextDependency,
    product: str,
    version: int,
    options: Annotated[ExportOptions, Query()],
) -> Response:
    """Get a version as a bundle of its model, spec, report and the live policy; or a points card as SQL or PMML."""
    return build_download_response(export_model(context, product, version, options, principal.name))
