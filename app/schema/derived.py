"""A spec's derived fields: resolving their names against a schema's fields, and computing their columns."""

import math
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from app.expressions.checker import (
    Expression,
    Variable,
    build_unknown_name_error,
    check_expression,
    reference_variable,
)
from app.expressions.compiler import Binding, Compiler
from app.expressions.definitions import sort_definitions
from app.expressions.tree import ExpressionError, Node, Scalar, deserialize_tree
from app.schema.arrays import FloatArray
from app.schema.fields import Field, Schema
from app.schema.parsing import FALSE_TOKENS, TRUE_TOKENS, ValueParseError, normalise_level, normalise_name
from app.schema.readers import MAX_ABSOLUTE_VALUE, UNSEEN_CODE, FieldReader
from app.schema.validation import sanitise_name

TODAY = Variable("today", "date", scope="clock")
_YES_NO_TOKENS = TRUE_TOKENS | FALSE_TOKENS


def format_derived_key(name: str) -> str:
    return f"derived.{sanitise_name(name)}"


def _build_variable(field: Field) -> Variable:
    if field.type == "category":
        keys = {normalise_level(level) for level in field.levels}
        return Variable(field.name, "text", is_yes_no=bool(field.yes_no_codes) or keys <= _YES_NO_TOKENS)
    return Variable(field.name, field.type, is_yes_no=field.flag)


def check_derived_trees(trees: Mapping[str, Node], fields: Sequence[Field]) -> dict[str, Expression]:
    """Type-check `trees`, by derived name, over the sent `fields`. Raise `ExpressionError` for a mistake or a cycle."""
    error_keys = {normalise_name(name): format_derived_key(name) for name in trees}
    names_by_error_key = {format_derived_key(name): name for name in trees}
    expressions = {normalise_name(field.name): reference_variable(_build_variable(field)) for field in fields}
    usable_names = [*(field.name for field in fields), *trees, TODAY.name]

    def resolve_name(node: Node, key: str) -> Expression:
        name_key = normalise_name(str(node.value))
        if name_key == TODAY.name and not node.scope:
            if name_key in expressions:
                detail = (
                    "'today' is ambiguous, as a field has this name: write application.today for the field"
                )
                raise ExpressionError(key, node.position, detail)
            return reference_variable(TODAY)
        if node.scope not in ("", "application") or name_key not in expressions:
            raise build_unknown_name_error(node, key, usable_names)
        return expressions[name_key]

    for error_key in sort_definitions(
        {error_key: [trees[name]] for error_key, name in names_by_error_key.items()},
        lambda node: error_keys.get(normalise_name(str(node.value))),
    ):
        name = names_by_error_key[error_key]
        expressions[normalise_name(name)] = check_expression(trees[name], error_key, resolve_name)
    return {name: expressions[normalise_name(name)] for name in trees}


def check_schema_derivations(schema: Schema) -> dict[str, Expression]:
    """Return the expression of each derived field of `schema`, by name."""
    fields = schema.fields
    trees = {field.name: deserialize_tree(field.derivation.tree) for field in fields if field.derivation}
    return check_derived_trees(trees, [field for field in fields if not field.derivation])


class DerivedProgram:
    """Evaluates `expressions` on a matrix whose first columns are `fields`."""

    def __init__(self, expressions: Mapping[str, Expression], fields: Sequence[Field]) -> None:
        used_names = {
            variable.name for item in expressions.values() for variable in item.variables if variable != TODAY
        }
        self._columns = [column for column, field in enumerate(fields) if field.name in used_names]
        self._inputs = inputs = [fields[column] for column in self._columns]
        self._input_indices = {field.name: index for index, field in enumerate(inputs)}
        self._readers = [FieldReader(field) for field in inputs]
        self._category_indices = [index for index, field in enumerate(inputs) if field.type == "category"]
        self._level_counts = np.array([len(inputs[index].levels) for index in self._category_indices])
        # By category: the text of each code. Its levels come first, then the other literals of the expressions.
        self.texts_by_input = {field.name: list(field.levels) for field in inputs}
        compiler = Compiler(self.bind_variable)
        self._program = compiler.build_program([compiler.add_result(item) for item in expressions.values()])
        # For each text result, by derived name: the text of each of its codes.
        self.texts_by_name = {
            name: self.texts_by_input[item.variable.name] if item.variable else list(compiler.text_codes)
            for name, item in expressions.items()
            if item.type == "text"
        }

    def list_unknown_levels(self) -> list[tuple[str, str]]:
        """Return the field name and the text of each literal that is not a level of its category."""
        return [
            (field.name, text)
            for field in self._inputs
            for text in self.texts_by_input[field.name][len(field.levels) :]
        ]

    def bind_variable(self, variable: Variable) -> Binding:
        if variable == TODAY:
            return Binding(len(self._inputs))
        index = self._input_indices[variable.name]
        return Binding(
            index, null_codes=self._inputs[index].special, encode=partial(self._encode_literal, index)
        )

    def _encode_literal(self, input_index: int, value: Scalar) -> tuple[float]:
        field = self._inputs[input_index]
        try:
            code = self._readers[input_index].read(value)
        except ValueParseError as error:
            detail = f"a value that is compared with '{sanitise_name(field.name)}' {error}"
            raise ExpressionError("derived", 0, detail) from None
        if field.type != "category" or code != UNSEEN_CODE:
            return (code,)
        texts = self.texts_by_input[field.name]
        if str(value) not in texts:
            texts.append(str(value))
        return (texts.index(str(value)),)

    def evaluate(self, values: FloatArray, today: FloatArray | float) -> FloatArray:
        """Return (expressions, rows). A text result is an index into its entry of `texts_by_name`."""
        inputs = np.empty((len(values), len(self._columns) + 1))
        inputs[:, :-1] = values.take(self._columns, axis=1)
        inputs[:, -1] = today
        if self._category_indices:
            # A level that training never saw is null even if a policy names it: a policy must not change a score.
            codes = inputs[:, self._category_indices]
            codes[(codes < 0) | (codes >= self._level_counts)] = np.nan
            inputs[:, self._category_indices] = codes
        results = self._program.evaluate(inputs)
        results[np.abs(results) > MAX_ABSOLUTE_VALUE] = np.nan
        return results


class DerivedColumns:
    """Computes the derived columns of a schema's application matrix, from the trees that its fields store."""

    def __init__(self, schema: Schema, readers: Mapping[int, FieldReader]) -> None:
        """`readers`, by column, encode the text results; they know the levels that a policy adds."""
        fields = schema.fields
        self._columns = [column for column, field in enumerate(fields) if field.derivation]
        self._program = DerivedProgram(check_schema_derivations(schema), fields)
        self._level_codes: dict[
            int, FloatArray
        ] = {}  # by result index: the matrix code of each text, then NaN
        for index, column in enumerate(self._columns):
            if (texts := self._program.texts_by_name.get(fields[column].name)) is not None:
                reader = readers.get(column) or FieldReader(fields[column])
                self._level_codes[index] = np.array([*map(reader.read, texts), math.nan])

    def update(self, values: FloatArray, today: FloatArray | float) -> None:
        """Overwrite the derived columns of `values`."""
        results = self._program.evaluate(values, today)
        for index, codes in self._level_codes.items():
            results[index] = codes[np.fmin(results[index], len(codes) - 1).astype(np.intp)]
        values[:, self._columns] = results.T


def compile_derived_columns(
    schema: Schema, readers: Mapping[int, FieldReader] | None = None
) -> DerivedColumns | None:
    """Return None if `schema` has no derived field."""
    return DerivedColumns(schema, readers or {}) if any(field.derivation for field in schema.fields) else None
