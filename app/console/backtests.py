"""Back-testing a proposed policy and saving it. The saved text is the stored back-test's, never the form's."""

import csv
import tempfile
from itertools import islice
from pathlib import Path

import msgspec
from fastapi import Response

from app.console.changes import redirect_to_change
from app.console.guards import Admin, Analyst, UploadingAnalyst, create_console_router
from app.console.request_context import ConsoleRequestContext
from app.console.stored_results import load_result, redirect_to_result
from app.errors import Conflict, InvalidInput, NotFound, TooLarge
from app.http.schemas import Promotion
from app.schema.spec import ReadOptions
from app.schema.validation import validate_model
from app.services.approvals.kinds import PolicyChange
from app.services.approvals.proposals import submit_change
from app.services.approvals.schemas import PendingChange
from app.services.evaluation.backtest import run_backtest
from app.services.evaluation.policy_changes import assess_policy
from app.services.evaluation.schemas import BacktestRequest, BacktestResult
from app.services.evaluation.traffic_gates import ApprovalRateChange
from app.services.jobs.temporary_files import load_temporary_file, save_temporary_file
from app.services.registry.policies import get_policy
from app.services.registry.policy_history import diff_policy_texts
from app.services.subprocesses import MAX_IN_PROCESS_DECISIONS

router = create_console_router("/policy")
_PATH = "/policy/backtest"
_SWAPS_SCOPE = "swaps"
_BACKTEST_SIZES = (MAX_IN_PROCESS_DECISIONS, 100_000, 1_000_000)
_MAX_LISTED_SWAPS = 50


class BacktestRecord(msgspec.Struct):
    toml: str
    base_version: int
    draft_id: str  # the editor's stored draft
    restored_version: int | None = None
    sample: str = ""  # a limit on logged applications, or "holdout"
    file_name: str | None = None
    result: BacktestResult | None = None  # None if the back-test failed
    approval_change: ApprovalRateChange | None = None
    swaps_id: str = ""
    listed_swaps: list[dict[str, str]] = []


def start_backtest(request_context: ConsoleRequestContext, record: BacktestRecord) -> Response:
    """Back-test `record.toml` on the sample that the form selects, and redirect to the result."""
    context, product, upload = (
        request_context.context,
        request_context.product,
        request_context.get_upload("file"),
    )
    record.sample = request_context.get_form_value("sample") or str(_BACKTEST_SIZES[0])
    record.file_name, record.result = upload[0] if upload else None, None
    options = {"source": "holdout"} if record.sample == "holdout" else {"limit": record.sample}
    try:
        record.approval_change = assess_policy(context, product, record.toml).approval_change
        proposal = validate_model(BacktestRequest, {"policy": record.toml, **options}, "back-test")
        with tempfile.TemporaryDirectory() as directory:
            swaps_path, file = Path(directory, "swaps.csv"), upload[1] if upload else None
            record.result = run_backtest(context, product, proposal, file, ReadOptions(), swaps_path)
            with swaps_path.open(encoding="utf-8-sig", newline="") as swaps_text:
                record.listed_swaps = list(islice(csv.DictReader(swaps_text), _MAX_LISTED_SWAPS))
            with swaps_path.open("rb") as swaps_file:
                record.swaps_id = save_temporary_file(context, _SWAPS_SCOPE, swaps_file)
    except (InvalidInput, Conflict, TooLarge) as error:
        return redirect_to_result(request_context, _PATH, record, error)
    return redirect_to_result(request_context, _PATH, record)


def _convert_record(content: object) -> BacktestRecord:
    if content is None:
        raise NotFound("The request names no back-test. Start one from the policy page.")
    return msgspec.convert(content, BacktestRecord)


@router.get("/backtest")
def show_backtest(request_context: Analyst) -> Response:
    content, error = load_result(request_context)
    record, policy = _convert_record(content), get_policy(request_context.context, request_context.product)
    return request_context.render_page(
        "backtest",
        error,
        record=record,
        result=record.result,
        policy=policy,
        diff_lines=diff_policy_texts(policy["toml"], record.toml),
        backtest_sizes=_BACKTEST_SIZES,
    )


@router.post("/backtest")
def repeat_backtest(request_context: UploadingAnalyst) -> Response:
    return start_backtest(request_context, _convert_record(load_result(request_context).content))


@router.get("/backtest/swaps.csv")
def download_swaps(request_context: Analyst) -> Response:
    record = _convert_record(load_result(request_context, _PATH).content)
    content = load_temporary_file(request_context.context, _SWAPS_SCOPE, record.swaps_id)
    headers = {"Content-Disposition": 'attachment; filename="swaps.csv"'}
    return Response(content, media_type="text/csv", headers=headers)


@router.post("")
def save_policy(request_context: Admin) -> Response:
    record = _convert_record(load_result(request_context, _PATH).content)
    try:
        if record.result is None:
            raise Conflict("The policy was not saved, as its back-test did not finish.")
        promotion = validate_model(
            Promotion, request_context.get_nonempty_values("force", "reason"), "reason"
        )
        change = PolicyChange(
            product=request_context.product,
            toml=record.toml,
            expected_version=record.base_version,
            force_reason=promotion.force_reason,
            restored_version=record.restored_version,
        )
        result = submit_change(request_context.context, change, request_context.caller.name)
    except (InvalidInput, Conflict) as error:
        return redirect_to_result(request_context, _PATH, record, error)
    if isinstance(result, PendingChange):
        return redirect_to_change(request_context, result)
    request_context.server_state.refresh()
    return request_context.redirect("/policy", done="saved")
