"""The spec that the console's choices for an upload amount to."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace

lazy import tomlkit

from app.schema.parsing import normalise_name
from app.schema.spec import Spec
from app.schema.validation import validate_model
from app.services.context import Context
from app.services.training.schemas import TrainingOrder
from app.services.training.spec_resolution import resolve_spec

Corrections = Mapping[str, Mapping[str, object]]  # by `FieldSpec` key, such as "role", then by column
BINNING_KEYS = ("edges", "groups", "force", "monotone")
_NUMBER_KEYS = ("percent", "unit", "ordinal", "special", "lowest", "highest", "edges", "monotone")


def apply_corrections(spec: Spec, corrections: Corrections) -> Spec:
    content = spec.model_dump()
    spec_names = {normalise_name(name): name for name in spec.fields}
    for key, values_by_column in corrections.items():
        for column, value in values_by_column.items():
            name = spec_names.get(normalise_name(column), column)
            field_spec = content["fields"].setdefault(name, {})
            field_spec[key] = None if (key, value) == ("monotone", "auto") else value
            if key == "role":  # reset the settings that depended on the previous role
                field_spec |= {"why": None, "leak_check": None}
                content["id"] = [id_column for id_column in content["id"] if id_column != name]
                content |= {role: None for role in ("date", "weight") if content[role] == name}
            if key == "type" and value != "number":
                field_spec |= dict.fromkeys(_NUMBER_KEYS)
            if key == "type" and value != "category":
                field_spec["groups"] = None
    return validate_model(Spec, content, "spec")


@dataclass(frozen=True)
class UploadChoices:
    order: TrainingOrder
    corrections: Corrections

    def build_spec(self, context: Context) -> Spec:
        """Apply the choices to `order.spec` or else to the spec of the product's latest run, live or not."""
        spec, options = resolve_spec(context, self.order, use_latest_run=True), self.order.options
        if options.get("bad") or ("bad" in options and not self.order.spec):
            # An unticked value must not keep its meaning from the stored spec.
            spec = spec.model_copy(update={key: tuple(options[key]) for key in ("bad", "good")})
        return apply_corrections(spec, self.corrections)

    def compute_fingerprint(self, context: Context) -> str:
        """Hash the spec without the corrections to `BINNING_KEYS`, which do not change a field's value counts."""
        corrections = {key: values for key, values in self.corrections.items() if key not in BINNING_KEYS}
        spec = replace(self, corrections=corrections).build_spec(context)
        return hashlib.sha256(spec.model_dump_json().encode()).hexdigest()


def format_spec(spec: Spec) -> str:
    return tomlkit.dumps(spec.model_dump(mode="json", exclude_defaults=True))
