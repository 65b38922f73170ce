"""Responses that the API and the console share."""

from fastapi import Response
from fastapi.responses import StreamingResponse

from app.services.context import Context
from app.services.decision_log.export import export_decisions
from app.services.decision_log.schemas import DecisionFilters
from app.services.portability.schemas import ExportedFile


def build_csv_export_response(context: Context, filters: DecisionFilters) -> Response:
    headers = {"Content-Disposition": 'attachment; filename="decisions.csv"'}
    return StreamingResponse(export_decisions(context, filters), media_type="text/csv", headers=headers)


def build_download_response(file: ExportedFile) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{file.name}"'}
    return Response(file.content, media_type="application/octet-stream", headers=headers)


# An imported report is untrusted HTML. `sandbox` gives it an opaque origin, and blocks forms and redirects.
REPORT_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:; sandbox"
}
