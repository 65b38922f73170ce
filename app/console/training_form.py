"""Reading the training form, which is stored as a draft so that every submission can redirect."""

from contextlib import suppress
from decimal import Decimal

from starlette.datastructures import FormData

from app.console.request_context import ConsoleRequestContext
from app.schema.data_options import READ_OPTIONS, SPEC_OPTIONS
from app.schema.validation import validate_model
from app.services.identifiers import parse_product_name
from app.services.training.corrections import UploadChoices
from app.services.training.drafts import TrainingDraft
from app.services.training.schemas import TrainingOrder

EDITABLE_FIELD_KEYS = ("type", "role", "monotone", "required", "label", "reason")
_SINGLE_VALUED_OPTIONS = tuple(
    option.name for option in (*SPEC_OPTIONS, *READ_OPTIONS) if not option.is_repeatable
)


def _parse_rate(text: str) -> str:
    """Convert 5% and 0,05 to 0.05. Other text is returned for the spec to refuse."""
    with suppress(ArithmeticError):
        return str(Decimal(text.removesuffix("%").replace(",", ".")) / (100 if text.endswith("%") else 1))
    return text


def _read_options(request_context: ConsoleRequestContext) -> dict[str, object]:
    texts = request_context.get_nonempty_values(*_SINGLE_VALUED_OPTIONS)
    options: dict[str, object] = {**texts}
    if "bad_rate" in texts:
        options["bad_rate"] = _parse_rate(texts["bad_rate"])
    # Ignore the bad and good checkboxes if they were rendered for a different target column.
    if "target" in texts and request_context.get_form_value("values_of") == request_context.get_form_value(
        "target"
    ):
        options |= {key: request_context.get_form_values(key) for key in ("bad", "good")}
    return options


def restore_draft(
    request_context: ConsoleRequestContext, draft: TrainingDraft, product: str
) -> UploadChoices:
    """Replace `request_context.form` by the draft's form, select `product` if it exists, and return the choices."""
    request_context.form = FormData(
        [(name, value) for name, values in draft.form.items() for value in values]
    )
    order_fields = {
        "product": parse_product_name(product),
        "spec": request_context.get_form_value("spec").strip() or None,
        "options": _read_options(request_context),
        "families": request_context.get_form_values("families"),
        "settings": request_context.get_form_value("set").split(),
    }
    order = validate_model(TrainingOrder, order_fields, "form")
    if order.product in request_context.products:
        request_context.selected_product = order.product
    corrections: dict[str, dict[str, object]] = {}
    for name, field_spec in draft.manual_bins.items():  # first, so that a corrected type clears them
        for key, value in field_spec.model_dump(exclude_unset=True).items():
            corrections.setdefault(key, {})[name] = value
    form_corrections = {key: request_context.get_prefixed_values(f"{key}:") for key in EDITABLE_FIELD_KEYS}
    return UploadChoices(order, {**corrections, **form_corrections})
