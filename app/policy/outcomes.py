"""The ways in which a rule, a segment or a row of terms can stop an application, each with its reason."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from app.expressions.checker import Expression, Variable
from app.expressions.compiler import Compiler
from app.expressions.kernels import TRUE, UNKNOWN
from app.policy import phrases
from app.policy.bindings import PolicyBindings
from app.policy.checked_policy import CheckedPolicy
from app.policy.phrases import UnusableCause
from app.policy.reasons import MISSING_VALUE, Reason
from app.policy.schemas import Action, Rule


class Outcome(NamedTuple):
    instruction: (
        int  # TRUE where the outcome applies. Of one rule's outcomes, the first that applies is reported
    )
    reason: Reason
    action: Action


class _Cause(NamedTuple):
    """A value that can make an expression null."""

    instruction: int
    variable: Variable
    cause: UnusableCause


def _list_predicates(condition: Expression) -> list[Expression]:
    """Return the operands below the condition's "and", "or" and "not", in order."""
    predicates, visited, stack = [], set(), [condition]
    while stack:
        if (node := stack.pop()) not in visited:
            visited.add(node)
            if node.op in ("and", "or", "not"):
                stack += reversed(node.args)
            else:
                predicates.append(node)
    return predicates


def _list_null_sources(expression: Expression) -> list[Variable]:
    """Return the variables whose null can propagate to `expression`, in order."""
    variables: dict[Variable, None] = {}
    visited, stack = set(), [expression]
    while stack:
        if (node := stack.pop()) in visited or node.op in ("is null", "is missing"):
            continue
        visited.add(node)
        if node.op == "variable" and node.variable and node.variable.scope in ("", "history"):
            variables[node.variable] = None
        stack += reversed(node.args[-1:] if node.op == "coalesce" else node.result_args)
    return list(variables)


class OutcomeBuilder:
    def __init__(self, checked: CheckedPolicy, bindings: PolicyBindings, compiler: Compiler) -> None:
        self._checked, self._bindings, self._compiler = checked, bindings, compiler

    def add_equality(self, instruction: int, value: float) -> int:
        return self._compiler.add_operation("is", instruction, self._compiler.add_constant(value))

    def build_rule_outcomes(self, rule: Rule, condition: Expression) -> tuple[list[Outcome], list[Outcome]]:
        """Return the outcomes that decide, and those that give the reason: triggered, then each cause of unknown."""
        truth = self._compiler.add_condition(condition)
        variables = sorted(condition.variables, key=lambda variable: variable.scope not in ("", "history"))
        reason = Reason(rule.code, variables[0].name if variables else "", rule.reason)
        triggered = Outcome(self.add_equality(truth, TRUE), reason, rule.action)
        unchecked_reason = reason._replace(text=phrases.describe_unchecked_rule(rule.reason))
        unchecked = Outcome(self.add_equality(truth, UNKNOWN), unchecked_reason, rule.if_missing)
        outcomes = []
        for instruction, variable, cause in self._find_condition_causes(condition, unchecked.instruction):
            action = rule.if_missing
            if action == "pass" and cause == "unrecognised" and self._bindings.requires_yes_or_no(variable):
                action = "refer"  # a value was sent, and it may mean yes
            if action != "pass":
                reason = Reason(rule.code, variable.name, self._describe_cause(variable, cause))
                is_format_1 = self._checked.policy.format == 1
                outcomes.append(Outcome(instruction, unchecked_reason if is_format_1 else reason, action))
        if rule.if_missing == "pass":
            return [triggered, *outcomes], [triggered, *outcomes]
        return [triggered, unchecked], [triggered, *outcomes, unchecked]

    def build_missing_value_outcomes(self) -> tuple[int, list[Outcome]]:
        """Return the test for an unknown `when` before the first match or a null term, and its outcomes."""
        compiler, namespace = self._compiler, self._checked.namespace
        tests: list[int] = []
        causes: list[_Cause] = []
        for conditions in (self._checked.segment_conditions, namespace.terms_conditions):
            for condition, is_first_unknown in self._find_first_unknown(conditions):
                tests.append(is_first_unknown)
                causes += self._find_condition_causes(condition, is_first_unknown)
        for term in namespace.terms.values():
            if any(cell.variables or cell.value is None for cell in term.result_args):
                tests.append(compiler.add_operation("is_null", compiler.add_result(term)))
                causes += self._find_causes(term, tests[-1])
        action = self._checked.policy.missing_value
        if action == "pass" or not tests:
            return compiler.add_constant(0), []
        is_undetermined = compiler.add_operation("or", *tests)
        return is_undetermined, [
            *(
                Outcome(
                    test, Reason(MISSING_VALUE, variable.name, self._describe_cause(variable, cause)), action
                )
                for test, variable, cause in causes
            ),
            Outcome(is_undetermined, Reason(MISSING_VALUE, "", phrases.MISSING_VALUE_TEXT), action),
        ]

    def _find_first_unknown(self, conditions: Sequence[Expression]) -> Iterator[tuple[Expression, int]]:
        """Yield each condition that can be unknown, and the test that it is unknown and all earlier ones false."""
        compiler = self._compiler
        nullable_indices = {index for index, condition in enumerate(conditions) if _can_be_null(condition)}
        operands, positions = [], {}
        for index, condition in enumerate(conditions):
            operands.append(compiler.add_condition(condition))
            if index in nullable_indices:
                positions[index] = len(operands)
                operands.append(self.add_equality(operands[-1], UNKNOWN))
        first_true = compiler.add_operation("first_true", *operands, compiler.add_constant(TRUE))
        for index, position in positions.items():
            yield conditions[index], self.add_equality(first_true, position)

    def _find_condition_causes(self, condition: Expression, is_unknown: int) -> Iterator[_Cause]:
        for predicate in _list_predicates(condition):
            is_predicate_unknown = self.add_equality(self._compiler.add_condition(predicate), UNKNOWN)
            yield from self._find_causes(predicate, is_unknown, is_predicate_unknown)

    def _find_causes(self, expression: Expression, *preconditions: int) -> Iterator[_Cause]:
        compiler, add = self._compiler, self._compiler.add_operation
        for variable in _list_null_sources(expression):
            binding, raw_value = self._bindings.get_binding(variable), compiler.add_raw_variable(variable)
            tests: list[tuple[int, UnusableCause]] = [(add("is_null", raw_value), "blank")]
            for code in binding.null_codes:
                tests.append(
                    (
                        self.add_equality(raw_value, code),
                        "unrecognised" if variable.type == "text" else "special",
                    )
                )
            if binding.is_strictly_yes_no:
                is_recognised = compiler.add_membership(raw_value, (0, 1, *binding.null_codes))
                tests.append((self.add_equality(is_recognised, 0), "unrecognised"))
            for test, cause in tests:
                yield _Cause(add("and", *preconditions, test), variable, cause)

    def _describe_cause(self, variable: Variable, cause: UnusableCause) -> str:
        if variable.scope == "history":
            return phrases.UNKNOWN_BORROWER_TEXT
        return phrases.describe_unusable_value(self._checked.namespace.fields[variable.name], cause)


def _can_be_null(condition: Expression) -> bool:
    """Return False for a condition that only compares the score, the PD and the grade with constants."""
    return not all(
        node.op in ("and", "or", "not", "in", "not in", "<", "<=", ">", ">=")
        or node.value is not None
        or (node.op == "variable" and node.variable is not None and node.variable.scope == "result")
        for node in condition.walk()
    )
