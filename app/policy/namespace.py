"""The names that a policy's expressions may use, and the type-checked definition of each."""

from dataclasses import replace
from typing import NamedTuple

from app.expressions.checker import (
    Expression,
    Variable,
    build_case,
    build_choice,
    build_unknown_name_error,
    check_expression,
    reference_variable,
    unify_types,
)
from app.expressions.definitions import sort_definitions
from app.expressions.rendering import render_name
from app.expressions.signatures import ValueType
from app.expressions.tree import ExpressionError, Node
from app.policy.schemas import MAX_TERMS, Policy, Value
from app.schema.fields import Field, Schema
from app.schema.inputs import build_fields
from app.schema.parsing import normalise_name

HISTORY_FIELDS = ("defaults", "recent_applications")  # the columns of a history matrix
MAX_HISTORY_COUNT = 100  # each count saturates here
HISTORY_VARIABLES = tuple(Variable(f"history.{name}", "number", scope="history") for name in HISTORY_FIELDS)
SCORE = Variable("score", "number", scope="result")
PD = Variable("pd", "number", scope="result")
GRADE = Variable("grade", "text", scope="result")
TODAY = Variable("today", "date", scope="today")
TERMS_ROW = Variable("terms_row", "number", scope="offer")  # the row of terms that a counter-offer assumes
RESULT_VARIABLES = (SCORE, PD, GRADE)

_BUILT_IN_VARIABLES = {variable.name: variable for variable in (*RESULT_VARIABLES, TODAY)}


class UsableName(NamedTuple):
    name: str  # as it is written in an expression
    type: str  # "number", "boolean", "date" or "text"
    kind: str  # "field", "input", "derived", "result", "terms", "history" or "today"
    label: str = ""
    levels: tuple[str, ...] = ()
    is_protected: bool = False


def build_literal(value: Value) -> Node:
    return Node("boolean" if isinstance(value, bool) else "number", value=value)


def is_protected_field(field: Field) -> bool:
    return field.role == "protected" or field.protected_as is not None


class Namespace:
    """Resolves names. With `assumes_terms_row`, `TERMS_ROW` selects the terms, in place of each row's `when`."""

    def __init__(self, policy: Policy, schema: Schema, *, assumes_terms_row: bool = False) -> None:
        self._policy, self._assumes_terms_row = policy, assumes_terms_row
        self._input_keys = set(map(normalise_name, policy.inputs))
        self.fields = {field.name: field for field in build_fields(schema, policy.inputs)}
        self._fields_by_key = {normalise_name(name): field for name, field in self.fields.items()}
        self.checked: list[tuple[str, Expression]] = []  # each with its key, after those that it uses
        self.terms_conditions: list[Expression] = []
        self._definitions: dict[str, Expression] = {}  # by key: "derived.NAME" or "terms.NAME"
        self._definition_keys: dict[tuple[str, str], str] = {}  # by scope and normalised name
        self._check_terms_table()
        self._check_definitions()
        self.derived = {name: self._definitions[f"derived.{name}"] for name in policy.derived}
        self.terms = {name: self._definitions[f"terms.{name}"] for name in policy.term_names}

    def find_field(self, name: str) -> Field | None:
        return self._fields_by_key.get(normalise_name(name))

    def is_input(self, field: Field) -> bool:
        return normalise_name(field.name) in self._input_keys

    def check_tree(self, tree: Node, key: str, expected: ValueType | None = None) -> Expression:
        expression = check_expression(tree, key, self._resolve_name, expected)
        self.checked.append((key, expression))
        return expression

    def check_list_condition(self, tree: Node, key: str) -> Expression:
        """As `check_tree`, for one condition of a rule's list form."""

        def resolve_name(node: Node, key: str) -> Expression:
            expression = self._resolve_name(node, key)
            if expression.type != "text" or expression.variable is None:
                return expression
            return reference_variable(replace(expression.variable, is_in_list_form=True))

        expression = check_expression(tree, key, resolve_name)
        self.checked.append((key, expression))
        return expression

    def check_text(self, text: str, key: str, expected: ValueType | None = None) -> Expression:
        return self.check_tree(self._policy.get_tree(text, key), key, expected)

    def is_protected(self, variable: Variable) -> bool:
        return not variable.scope and is_protected_field(self.fields[variable.name])

    def list_names(self) -> list[UsableName]:
        names = []
        for field in self.fields.values():
            variable = self._build_field_variable(field)
            scope = "application" if normalise_name(field.name) in _BUILT_IN_VARIABLES else ""
            names.append(
                UsableName(
                    render_name(field.name, scope),
                    "boolean" if field.flag else variable.type,
                    "input" if self.is_input(field) else "field",
                    field.title,
                    field.levels,
                    self.is_protected(variable),
                )
            )
        for (scope, _), key in self._definition_keys.items():
            kind, _, name = key.partition(".")
            if definition := self._definitions.get(key):
                literals = definition.list_result_literals() if definition.type == "text" else ()
                levels = tuple(dict.fromkeys(str(literal.value) for literal in literals))
                is_protected = any(map(self.is_protected, definition.variables))
                names.append(
                    UsableName(render_name(name, scope), definition.type, kind, "", levels, is_protected)
                )
        for name, variable in _BUILT_IN_VARIABLES.items():
            if variable != GRADE or self._policy.grades:
                written_name = f"result.{name}" if name in self._fields_by_key else name
                levels = tuple(self._policy.grades) if variable == GRADE else ()
                names.append(UsableName(written_name, variable.type, variable.scope, levels=levels))
        return [*names, *(UsableName(variable.name, "number", "history") for variable in HISTORY_VARIABLES)]

    def _build_field_variable(self, field: Field) -> Variable:
        # Nothing is stored about the values of a column that was not scored, so it may be yes/no.
        is_unprofiled = field.role == "ignored" and field.type != "date" and not self.is_input(field)
        is_yes_no = field.flag or field.yes_no_codes is not None or (is_unprofiled and not field.levels)
        return Variable(field.name, "text" if field.type == "category" else field.type, is_yes_no)

    def _find_definition_key(self, node: Node) -> str | None:
        return self._definition_keys.get((node.scope, normalise_name(str(node.value))))

    def _resolve_name(self, node: Node, key: str) -> Expression:
        name, scope = normalise_name(str(node.value)), node.scope
        if definition_key := self._find_definition_key(node):
            return self._definitions[definition_key]
        if scope == "history" and name in HISTORY_FIELDS:
            return reference_variable(HISTORY_VARIABLES[HISTORY_FIELDS.index(name)])
        field = self.find_field(str(node.value) if scope == "application" else node.qualified_name)
        if scope in ("", "result") and (variable := _BUILT_IN_VARIABLES.get(name)):
            if field and not scope:
                detail = f"'{name}' is ambiguous, as a field has that name: write result.{name} or application.{name}"
                raise ExpressionError(key, node.position, detail)
            if variable == GRADE and not self._policy.grades:
                raise ExpressionError(key, node.position, "'grade' requires [grades] in the policy")
            return reference_variable(variable)
        if field is None:
            names = [usable.name for usable in self.list_names()]
            names += (key.removeprefix("derived.") for key in self._definition_keys.values())
            raise build_unknown_name_error(node, key, dict.fromkeys(names))
        return reference_variable(self._build_field_variable(field))

    def _check_terms_table(self) -> None:
        rows, names = self._policy.terms, self._policy.term_names
        if rows and not 0 < len(names) <= MAX_TERMS:
            raise ExpressionError("terms", 0, f"must have 1 to {MAX_TERMS} keys other than when")
        for index, row in enumerate(rows):
            if index == len(rows) - 1 and "when" in row:
                raise ExpressionError(
                    f"terms.{index}.when", 0, "the last row is the default, and has no when"
                )
            if index < len(rows) - 1 and not isinstance(row.get("when"), str):
                raise ExpressionError(
                    f"terms.{index}.when", 0, "must be an expression, in every row but the last"
                )
            for name in names:
                if name not in row:
                    raise ExpressionError(f"terms.{index}.{name}", 0, "is required, as another row has it")

    def _get_terms_trees(self, name: str) -> dict[str, Node]:
        """Return the tree of `name` in each row of terms that has it, by key."""
        values = {
            f"terms.{index}.{name}": row[name] for index, row in enumerate(self._policy.terms) if name in row
        }
        return {
            key: self._policy.get_tree(value, key) if isinstance(value, str) else build_literal(value)
            for key, value in values.items()
        }

    def _check_definitions(self) -> None:
        policy, conditions = self._policy, self._get_terms_trees("when")
        if self._assumes_terms_row:
            conditions = {}
        trees = {
            f"derived.{name}": [policy.get_tree(text, f"derived.{name}")]
            for name, text in policy.derived.items()
        }
        for name in policy.term_names:
            trees[f"terms.{name}"] = [*conditions.values(), *self._get_terms_trees(name).values()]
        for key in trees:
            kind, _, name = key.partition(".")
            scope, name = "" if kind == "derived" else kind, normalise_name(name)
            is_taken = not scope and (name in self._fields_by_key or name in _BUILT_IN_VARIABLES)
            if is_taken or self._definition_keys.setdefault((scope, name), key) != key:
                raise ExpressionError(key, 0, "this name is already in use: choose another")
        for key in sort_definitions(trees, self._find_definition_key):
            kind, _, name = key.partition(".")
            if kind == "derived":
                self._definitions[key] = self.check_tree(trees[key][0], key)
                continue
            if not self.terms_conditions:
                self.terms_conditions = [
                    self.check_tree(tree, key, "boolean") for key, tree in conditions.items()
                ]
            cells = unify_types(
                [(self.check_tree(tree, key), key, 0) for key, tree in self._get_terms_trees(name).items()]
            )
            if self._assumes_terms_row:
                definition = build_choice(reference_variable(TERMS_ROW), cells)
            else:
                definition = build_case(self.terms_conditions, cells)
            self._definitions[key] = definition
            self.checked.append((key, definition))
