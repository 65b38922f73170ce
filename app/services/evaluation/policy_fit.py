"""Checking that a proposed or a stored policy fits a model, beyond what building its engine checks."""

from app.errors import FieldError, InvalidInput
from app.intake.inference.protected_attributes import detect_attribute_by_name
from app.policy.checked_policy import CheckedPolicy
from app.policy.error_locations import locate_errors
from app.policy.levels import check_levels
from app.policy.reasons import check_policy_names
from app.policy.schemas import Policy
from app.schema.fields import Schema
from app.scoring.decision_engine import DecisionEngine
from app.services.context import Context
from app.services.registry.loading import load_decision_engine

_INFERRED_PROTECTION_HINT = 'If an input only has the name of a protected field, give it protected_as = ""'


def check_proposed_policy(policy: Policy, schema: Schema) -> None:
    """Raise `InvalidInput` for a misspelt name, or for a cutoff, terms or offer set by a protected input.

    An input without `protected_as` is recognised by its name, as a column of a training file is.
    """
    check_policy_names(policy, schema)
    inferred_inputs = {
        name: spec.model_copy(update={"protected_as": attribute})
        for name, spec in policy.inputs.items()
        if spec.protected_as is None and (attribute := detect_attribute_by_name(name))
    }
    if not inferred_inputs:
        return
    with locate_errors(policy.toml):
        try:
            CheckedPolicy(policy.model_copy(update={"inputs": {**policy.inputs, **inferred_inputs}}), schema)
        except InvalidInput as error:
            raise InvalidInput.from_field_errors(
                *(
                    FieldError(item.field, f"{item.detail}. {_INFERRED_PROTECTION_HINT}")
                    for item in error.errors
                )
            ) from None


def check_stored_policy_levels(
    context: Context, product: str, engine: DecisionEngine, live_version: int | None
) -> None:
    """Raise `InvalidInput` if the live policy names a level that `engine`'s model lacks and `live_version` has.

    A policy that was migrated from format 1 may name a level that no model has, which must not block a rollback.
    """
    if engine.policy.format == 1:
        return
    with locate_errors(engine.policy.toml):
        try:
            check_levels(engine.checked_policy)
        except InvalidInput:
            if live_version is None:
                raise
            live = load_decision_engine(context, product, live_version, engine.policy)
            check_levels(engine.checked_policy, live.checked_policy)
