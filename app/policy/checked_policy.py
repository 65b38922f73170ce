"""A policy whose expressions are type-checked against one model's fields."""

from collections.abc import Iterable, Iterator
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from app.expressions.checker import Expression, Variable, find_subject
from app.expressions.tree import COMPARISONS, LITERALS, ExpressionError, Node, Scalar
from app.policy.namespace import TODAY, Namespace, is_protected_field
from app.policy.rules import check_rule, list_rules
from app.policy.schemas import OfferSettings, Policy
from app.schema.fields import Field, Schema
from app.schema.parsing import normalise_name
from app.schema.validation import sanitise_name

_COMPARING_OPS = COMPARISONS | {"in", "not in"}


class NamedValue(NamedTuple):
    """A literal that is compared with a variable, or that stands in for it."""

    variable: Variable
    literal: Expression
    op: str  # of the node that combines them
    key: str

    @property
    def value(self) -> Scalar:
        return "" if self.literal.value is None else self.literal.value

    def build_error(self, detail: str) -> ExpressionError:
        return ExpressionError(self.key, self.literal.position, detail)


class CheckedOffer(NamedTuple):
    settings: OfferSettings
    amount: Field
    term: Field | None
    recompute: dict[str, Expression]  # by field name, each after those that it uses

    def check_lowest_amount(self) -> None:
        highest = self.amount.plausible_max if self.amount.role == "feature" else None
        if highest is not None and self.settings.amount.lowest > highest:
            detail = f"is above {highest:.15g}, the field's plausible maximum, so no offer could be approved"
            raise ExpressionError("offer.amount.lowest", 0, detail)


class CheckedPolicy:
    def __init__(self, policy: Policy, schema: Schema) -> None:
        """Raise `InvalidInput`, naming the policy key, for an unknown name, a type error or a protected field."""
        self.policy, self.schema = policy, schema
        self.namespace = namespace = Namespace(policy, schema)
        self.segment_conditions = [
            namespace.check_text(segment.when, f"cutoff.segments.{index}.when", "boolean")
            for index, segment in enumerate(policy.cutoff.segments)
        ]
        self.rules = list_rules(policy)
        first_index = len(policy.rules) - len(self.rules)  # the keys in errors index `policy.rules`
        self.rule_conditions = [
            check_rule(rule, f"rules.{index}", namespace)
            for index, rule in enumerate(self.rules, first_index)
        ]
        self.offer = self._check_offer(policy.offer) if policy.offer else None
        self._check_protected_fields()
        self.variables = dict.fromkeys(
            variable for _, expression in namespace.checked for variable in expression.variables
        )
        self.named_values = list(self._find_named_values())

    @property
    def uses_today(self) -> bool:
        return TODAY in self.variables

    def _find_named_values(self) -> Iterator[NamedValue]:
        visited: set[Expression] = set()
        for key, expression in self.namespace.checked:
            for node in expression.walk(visited):
                if node.op not in _COMPARING_OPS and node.op not in ("case", "coalesce"):
                    continue
                operands = node.result_args
                if (variable := find_subject(operands)) is None:
                    _check_text_results(node, key)
                    continue
                for operand in operands:
                    for literal in operand.list_result_literals():
                        is_compared = node.op in _COMPARING_OPS and operand.op in LITERALS
                        if literal.op in ("text", "value") or (is_compared and literal.op == "number"):
                            yield NamedValue(variable, literal, node.op, key)

    def _check_protected_fields(self) -> None:
        namespace, allowed_keys = self.namespace, set(map(normalise_name, self.policy.allow_protected))
        # Expressions that are not searched: the allowed derived values, and then each one that was searched.
        visited = {value for name, value in namespace.derived.items() if normalise_name(name) in allowed_keys}
        for key, expression in namespace.checked:
            for node in expression.walk(visited) if key.startswith(("cutoff.", "terms.", "offer.")) else ():
                variable = node.variable if node.op == "variable" else None
                if (
                    variable
                    and namespace.is_protected(variable)
                    and not self._is_allowed(variable.name, allowed_keys)
                ):
                    detail = (
                        f"depends on the protected field '{variable.name}', which may set no cut-off, terms "
                        "or offer unless it is listed in allow_protected"
                    )
                    raise ExpressionError(key, 0, detail)

    def _is_allowed(self, name: str, allowed_keys: set[str]) -> bool:
        """A derived field is also allowed if the protected fields that it is derived from are."""
        fields = self.namespace.fields
        inputs = derivation.inputs if (derivation := fields[name].derivation) else ()
        source_keys = {normalise_name(source) for source in inputs if is_protected_field(fields[source])}
        return normalise_name(name) in allowed_keys or (bool(source_keys) and source_keys <= allowed_keys)

    def _check_offer(self, settings: OfferSettings) -> CheckedOffer:
        changed_names: set[str] = set()

        def check_field(name: str, key: str, types: Iterable[str] = ("number",)) -> Field:
            field = self.namespace.find_field(name)
            if field is None or field.type not in types or field.flag or field.derivation is not None:
                raise ExpressionError(key, 0, f"'{sanitise_name(name)}' is not a number that callers send")
            if field.name in changed_names:
                raise ExpressionError(key, 0, f"the offer already sets '{field.name}'")
            changed_names.add(field.name)
            self.namespace.check_tree(Node("name", value=field.name, scope="application"), key)
            return field

        amount, term = check_field(settings.amount.field, "offer.amount.field"), None
        if settings.term:
            term = check_field(settings.term.field, "offer.term.field", ("number", "category"))
            values = (Node("value", value=value) for value in settings.term.values)
            tree = Node("in", (Node("name", value=term.name, scope="application"), *values))
            self.namespace.check_tree(tree, "offer.term.values")
        row_namespace, recompute = Namespace(self.policy, self.schema, assumes_terms_row=True), {}
        for name, text in settings.recompute.items():
            key = f"offer.recompute.{sanitise_name(name)}"
            field = check_field(name, key)
            self.namespace.check_text(text, key, "number")
            recompute[field.name] = row_namespace.check_text(text, key, "number")
            for variable in recompute[field.name].variables:
                if variable.scope == "result":
                    detail = (
                        f"must not depend on {variable.name}, other than through the when of a row of terms"
                    )
                    raise ExpressionError(key, 0, detail)
        return CheckedOffer(settings, amount, term, _sort_recomputed_fields(recompute, self.namespace.fields))


def list_sent_names(field: Field) -> tuple[str, ...]:
    """Return the names of the sent fields that determine `field`."""
    return field.derivation.inputs if field.derivation else (field.name,)


def _sort_recomputed_fields(
    recompute: dict[str, Expression], fields: dict[str, Field]
) -> dict[str, Expression]:
    dependencies = {
        name: [
            sent_name
            for variable in expression.variables
            if not variable.scope
            for sent_name in list_sent_names(fields[variable.name])
            if sent_name in recompute
        ]
        for name, expression in recompute.items()
    }
    try:
        return {name: recompute[name] for name in TopologicalSorter(dependencies).static_order()}
    except CycleError as error:
        cycle = error.args[1][::-1]
        raise ExpressionError(
            f"offer.recompute.{cycle[0]}", 0, f"depends on itself: {' -> '.join(cycle)}"
        ) from None


def _check_text_results(node: Expression, key: str) -> None:
    """Refuse a test of derived text for a value that it never has."""
    if node.op in ("in", "not in") and node.args[0].type == "text":
        results = dict.fromkeys(literal.value for literal in node.args[0].list_result_literals())
        for literal in node.args[1:]:
            if literal.value not in results:
                names = ", ".join(f"'{sanitise_name(result)}'" for result in results)
                detail = f"'{sanitise_name(literal.value)}' is not one of the possible values {names}"
                raise ExpressionError(key, literal.position, detail)
