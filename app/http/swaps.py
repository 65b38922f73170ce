"""The download of a back-test's swaps, which the API and the console share."""

from typing import IO

from fastapi import Response
from fastapi.responses import StreamingResponse

from app.schema.spec import ReadOptions
from app.services.context import Context
from app.services.evaluation.backtest import export_swaps
from app.services.evaluation.schemas import BacktestRequest


def build_swaps_response(
    context: Context, product: str, proposal: BacktestRequest, file: IO[bytes] | None, options: ReadOptions
) -> Response:
    blocks = export_swaps(context, product, proposal, file, options)
    headers = {"Content-Disposition": 'attachment; filename="swaps.csv"'}
    return StreamingResponse(blocks, media_type="text/csv", headers=headers)
