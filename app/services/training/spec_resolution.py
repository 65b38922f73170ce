"""Resolving the spec of a training request from its TOML, its options and the product's stored spec."""

from app.errors import FieldError, InvalidInput
from app.schema.data_options import SPEC_OPTIONS
from app.schema.spec import ReadOptions, Spec, apply_options, build_spec
from app.services.context import Context
from app.services.identifiers import parse_product_name
from app.services.registry.loading import get_version_run
from app.services.training.schemas import TrainingOrder
from app.storage import registry


def resolve_spec(context: Context, order: TrainingOrder, *, use_latest_run: bool = False) -> Spec:
    """Return `order.spec` or, if it is unset, the product's stored spec, overridden by `order.options`.

    The stored spec is that of the live model, unless `use_latest_run`.
    """
    if not order.spec:
        stored_spec = _find_stored_spec(context, order.product, use_latest_run)
        target = order.options.get("target")
        if stored_spec and target in (None, "", stored_spec.target):
            return apply_options(_reuse_spec(stored_spec, has_target=bool(target)), order.options)
    spec = build_spec(order.spec, order.options)
    if spec.target is None and spec.days_past_due is None:
        raise InvalidInput.from_field_errors(
            FieldError("target", "is required: give a target and its bad value, or a spec")
        )
    return spec


def _find_stored_spec(context: Context, product_name: str, use_latest_run: bool) -> Spec | None:
    with context.database.read() as connection:
        product = registry.find_product(connection, parse_product_name(product_name))
        if product is None:
            return None
        version = product.latest_version if use_latest_run else None
        return Spec.model_validate(get_version_run(connection, product.name, version).spec)


def _reuse_spec(stored_spec: Spec, *, has_target: bool) -> Spec:
    # The previous file's format does not apply to this file, except for whether it has a header.
    changes: dict[str, object] = {
        "reading": ReadOptions(no_header=stored_spec.reading.no_header),
        "reused": True,
    }
    if stored_spec.protected_checked:  # it confirmed the previous file's columns, and not any new one
        changes["protected_checked"] = False
        changes["fields"] = {
            name: field_spec.model_copy(update={"protected_as": field_spec.protected_as or ""})
            if field_spec.role == "feature"
            else field_spec
            for name, field_spec in stored_spec.fields.items()
        }
    if has_target:  # the request restates its options, so those that it omits take their defaults
        changes |= {
            option.name: Spec.model_fields[option.name].default
            for option in SPEC_OPTIONS
            if option.resets_with_target
        }
    return stored_spec.model_copy(update=changes)
