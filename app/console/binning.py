"""The binning page: one field's bins on an upload, and the analyst's changes to them."""

import math
from collections.abc import Sequence
from typing import Annotated
from urllib.parse import urlencode

from fastapi import Query, Response
from fastapi.responses import RedirectResponse

from app.console.guards import Analyst, create_console_router
from app.console.request_context import ConsoleRequestContext
from app.console.training_form import restore_draft
from app.errors import FieldError, InvalidInput
from app.features.labels import format_number
from app.features.value_counts import FieldBinning
from app.schema.spec import FieldSpec
from app.schema.validation import sanitise_name, validate_model
from app.services.training.corrections import UploadChoices
from app.services.training.drafts import TrainingDraft, load_draft, update_draft
from app.services.training.manual_bins import UploadBinning, load_binning
lazy from app.reports.axes import Axis
lazy from app.reports.bar_charts import Bar, render_bar_chart
lazy from app.reports.formatting import format_bin_name, format_decimal, format_percent

router = create_console_router("/training/uploads")
_MAX_CHART_BINS = 40


def _load_choices(request_context: ConsoleRequestContext, upload_id: str, product: str) -> UploadChoices:
    return restore_draft(request_context, load_draft(request_context.context, upload_id), product)


def _parse_edges(texts: Sequence[str], extremes: tuple[float, float]) -> list[float]:
    """Parse the non-blank `texts`, in order. An edge must leave loans on both sides."""
    edges = []
    for text in filter(None, map(str.strip, texts)):
        try:
            edge = float(text)
        except ValueError:
            edge = math.nan
        if not extremes[0] < edge <= extremes[1]:
            problem = "is not a number such as 1200.5" if math.isnan(edge) else "leaves no loan on one side"
            detail = f"“{sanitise_name(text)}” {problem}"
            raise InvalidInput(
                f"The edge {detail}. The edges were not changed.", errors=[FieldError("edge", detail)]
            )
        edges.append(edge + 0.0)
    return edges


def _edit_edges(texts: Sequence[str], action: str, upload: UploadBinning) -> list[float]:
    """Apply `action` to the typed edges: "merge:I" removes edge I, and "split:EDGE" adds EDGE."""
    verb, _, argument = action.partition(":")
    texts = [text for index, text in enumerate(texts) if (verb, argument) != ("merge", str(index))]
    return sorted(set(_parse_edges([*texts, argument if verb == "split" else ""], upload.extremes)))


def _edit_groups(group_by_level: dict[str, str], action: str) -> list[list[str]]:
    """Apply `action` to the typed groups: "merge:N" joins groups N and N + 1, and "split:N" dissolves N.

    A level with no group is alone in its bin.
    """
    verb, _, number = action.partition(":")
    groups: dict[object, list[str]] = {}
    for level, group in group_by_level.items():
        if verb == "merge" and number.isdecimal() and group == str(int(number[:9]) + 1):
            group = number
        is_alone = not group or (verb, number) == ("split", group)
        groups.setdefault((level,) if is_alone else group, []).append(level)
    return list(groups.values())


def _list_groups(binning: FieldBinning) -> list[list[str]]:
    groups: list[list[str]] = [[] for _ in range(binning.ordinary_bin_count)]
    for level, bin_index in zip(binning.level_names, binning.bins.bin_by_cell, strict=False):
        groups[bin_index].append(level)
    return groups


def _render_charts(binning: FieldBinning) -> dict[str, object]:
    rows = [row for row in binning.rows if row.loans][:_MAX_CHART_BINS]
    names = [format_bin_name(row.label, 100) for row in rows]
    woe_bars = [
        Bar(name, row.woe, format_decimal(row.woe, 2), "bad" if row.woe < 0 else "good")
        for name, row in zip(names, rows, strict=True)
    ]
    rate_bars = [
        Bar(name, row.bad_rate, format_percent(row.bad_rate)) for name, row in zip(names, rows, strict=True)
    ]
    return {
        title: render_bar_chart(title, bars, Axis(percent=bars is rate_bars))
        for title, bars in (("Bad rate", rate_bars), ("Weight of evidence", woe_bars))
    }


@router.get("/{upload_id}/bins")
def show_bins(
    request_context: Analyst,
    upload_id: str,
    train: str,
    field: str,
    edge: Annotated[list[str] | None, Query()] = None,
) -> Response:
    """`edge` holds the typed edges of a submission that was refused."""
    try:
        choices = _load_choices(request_context, upload_id, train)
        upload = load_binning(request_context.context, upload_id, choices, field)
    except InvalidInput:  # the form shows the cause
        return request_context.redirect(f"/training/uploads/{upload_id}", train=train)
    binning, error = upload.binning, None
    try:
        _parse_edges(edge or (), upload.extremes)
    except InvalidInput as edge_error:
        error = edge_error
    edge_texts = [*map(format_number, binning.edges), ""]
    is_number, ordinary_bins = not binning.cells.is_category, range(binning.ordinary_bin_count)
    split_edges = map(binning.find_split_edge, ordinary_bins if is_number else ())
    return request_context.render_page(
        "bins",
        error,
        upload_id=upload_id,
        product=choices.order.product,
        field_choices=[(name, name) for name in upload.field_names],
        binning=binning,
        field=binning.cells.field,
        edge_texts=edge if edge and len(edge) == len(edge_texts) else edge_texts,
        split_edges=[None if cut is None else format_number(cut) for cut in split_edges],
        groups=_list_groups(binning),
        charts=_render_charts(binning),
        max_chart_bins=_MAX_CHART_BINS,
    )


@router.post("/{upload_id}/bins")
def change_bins(request_context: Analyst, upload_id: str, train: str, field: str) -> Response:
    """Apply the action to the bins as submitted, not as stored, so that a repeated request changes nothing more."""
    action, edge_texts = request_context.get_form_value("action"), request_context.get_form_values("edge")
    group_numbers = request_context.get_form_values("group")
    group_by_level = dict(
        zip(request_context.get_form_values("level"), map(str.strip, group_numbers), strict=False)
    )
    direction = request_context.get_form_value("direction")
    validate_model(FieldSpec, {"monotone": None if direction in ("", "auto") else direction}, "form")
    keys: dict[str, object] = {"force": bool(request_context.get_form_value("force")) or None}
    upload = load_binning(
        request_context.context, upload_id, _load_choices(request_context, upload_id, train), field
    )
    binning = upload.binning
    url = request_context.build_url(f"/training/uploads/{upload_id}/bins", train=train, field=field)
    # Bins that are submitted unchanged stay as they were, automatic or manual.
    if action == "reset":
        keys |= {"edges": None, "groups": None}
    elif binning.cells.is_category:
        levels = {level: group_by_level.get(level, "") for level in binning.level_names}
        groups = _edit_groups(levels, action)
        keys |= {"groups": groups} if sorted(groups) != sorted(_list_groups(binning)) else {}
    else:
        try:
            edges = _edit_edges(edge_texts, action, upload)
            keys |= {"edges": edges} if edges != binning.edges else {}
        except InvalidInput:  # `show_bins` shows the error
            action, url = "", f"{url}&{urlencode({'edge': [text[:40] for text in edge_texts]}, doseq=True)}"

    def save_keys(draft: TrainingDraft) -> None:
        previous_keys = draft.manual_bins.get(field, FieldSpec()).model_dump(exclude_unset=True)
        draft.manual_bins = {
            **draft.manual_bins,
            field: validate_model(FieldSpec, previous_keys | keys, "form"),
        }
        if direction and direction != (binning.cells.field.monotone or "auto"):
            draft.form = {**draft.form, f"monotone:{field}": [direction]}

    update_draft(request_context.context, upload_id, save_keys)
    if action == "done":
        return request_context.redirect(f"/training/uploads/{upload_id}", train=train)
    return RedirectResponse(url, 303)
