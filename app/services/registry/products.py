"""Listing products, choosing the default, and describing a product's application as JSON Schema."""

import math
from datetime import date

from pydantic import JsonValue

from app.errors import FieldError, InvalidInput
from app.schema.fields import BooleanField, Field
from app.schema.normaliser import Normaliser
from app.services.approval_gate import Approval, enforce_approval
from app.services.context import Context
from app.services.identifiers import DEMO_PRODUCT, parse_product_name
from app.services.registry.deployments import select_deployment
from app.services.registry.live_products import LiveProduct, LiveProductCache, select_default_product
from app.services.registry.schemas import (
    ApplicationFieldConstraint,
    ApplicationFieldSchema,
    ApplicationSchema,
    LiveProductSummary,
)
from app.storage import audit, registry

_MAX_LEVELS_LISTED = 100
_PLACEHOLDER_DATE = "1990-01-01"


def list_live_products(cache: LiveProductCache) -> list[LiveProductSummary]:
    return [
        {
            "name": product.name,
            "default": product.name == cache.default_name,
            "model": {"version": product.version, "family": product.engine.model.family},
            "policy_version": product.policy_version,
            "cutoff": product.engine.cutoff,
        }
        for _, product in sorted(cache.products.items())
    ]


def list_product_names(context: Context) -> list[str]:
    """List the names of all products, with or without a live model."""
    with context.database.read() as connection:
        return [row.name for row in registry.list_products(connection)]


def set_default_product(context: Context, product: str, actor: str, approval: Approval | None = None) -> None:
    product = parse_product_name(product)
    if product == DEMO_PRODUCT:
        raise InvalidInput.from_field_errors(FieldError("product", "the demo cannot be made the default"))
    with context.database.write() as connection:
        select_deployment(registry.get_product(connection, product))  # raises unless a model is live
        previous_name = select_default_product(registry.list_products(connection)) or product
        previous_row = registry.get_product(connection, previous_name, lock=True)
        is_required = previous_row.requires_approvals and previous_name != product
        enforce_approval(connection, approval, is_required=is_required)
        registry.set_default_product(connection, product)
        audit.record_event(connection, actor, "product.default", product)


def _build_placeholder_value(field: Field) -> JsonValue:
    """Return a valid value for a required input, which has no training distribution."""
    if field.type == "date":
        return _PLACEHOLDER_DATE
    if isinstance(field, BooleanField):
        return False
    return min(max(0, field.lowest or 0), math.inf if field.highest is None else field.highest)


def _get_typical_value(field: Field) -> JsonValue:
    if field.type == "category":
        return field.levels[0] if field.levels else None
    value = field.typical if field.typical is not None else next(iter(field.special), None)
    if value is None:
        return _build_placeholder_value(field) if field.required or isinstance(field, BooleanField) else None
    if field.type == "date":
        return date.fromordinal(int(value)).isoformat()
    return int(value) if value.is_integer() else value


def build_example_application(product: LiveProduct) -> dict[str, JsonValue]:
    return build_typical_application(product.engine.normaliser)


def build_typical_application(normaliser: Normaliser) -> dict[str, JsonValue]:
    """Build an application from the median of each number and the mode of each category."""
    return {
        field.name: _get_typical_value(field)
        for column, field in enumerate(normaliser.fields)
        if column in normaliser.decision_columns and not field.derivation
    }


def _describe_field(field: Field, column: int, normaliser: Normaliser) -> str:
    notes = []
    if field.role != "feature" and column in normaliser.schema.scored_input_indices:
        notes.append("Scored through a derived field.")
    elif field.role != "feature":
        notes.append(
            "An input of the policy." if column in normaliser.input_columns else "Accepted, and not scored."
        )
    if path := normaliser.sources.get(field.name):
        notes.append(f"May instead be sent at {path}.")
    if field.percent:
        notes.append('In percent: send 13.5 or "13.5%" for 13.5%.')
    if field.special:
        notes.append(f"Special codes: {', '.join(f'{code:.15g}' for code in field.special)}.")
    if field.type == "number" and field.role == "feature" and field.seen_min is not None:
        notes.append(f"Training saw {field.seen_min:.15g} to {field.seen_max:.15g}.")
    return " ".join(notes)


def _build_property_schema(field: Field, column: int, normaliser: Normaliser) -> ApplicationFieldSchema:
    is_required = field.required and column in normaliser.decision_columns
    json_types = ["string"] if field.type == "date" else ["number", "string"]
    if field.type == "category" or field.flag:
        json_types = ["string", "number", "boolean"]
    schema: ApplicationFieldSchema = {
        "title": field.title,
        "type": json_types if is_required else [*json_types, "null"],
        "description": _describe_field(field, column, normaliser),
    }
    if field.type == "date":
        schema["format"] = "date"
    elif field.type == "category":
        schema["examples"] = list(field.levels[:_MAX_LEVELS_LISTED])
    elif column in normaliser.decision_columns:
        limits: ApplicationFieldConstraint = {}
        target = limits if field.special else schema
        if field.lowest is not None:
            target["minimum"] = field.lowest
        if field.highest is not None:
            target["maximum"] = field.highest
        if limits:  # a special code is valid even outside the limits
            schema["anyOf"] = [limits, {"enum": list(field.special)}]
    return schema


def build_application_schema(product: LiveProduct) -> ApplicationSchema:
    """Build the JSON Schema of an application."""
    normaliser = product.engine.normaliser
    fields = {column: field for column, field in enumerate(normaliser.fields) if not field.derivation}
    required = [
        field.name
        for column, field in fields.items()
        if field.required and column in normaliser.decision_columns and field.name not in normaliser.sources
    ]
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": f"An application for {product.name}",
        "type": "object",
        "properties": {
            field.name: _build_property_schema(field, column, normaliser) for column, field in fields.items()
        },
        "required": required,
        "examples": [build_example_application(product)],
    }
