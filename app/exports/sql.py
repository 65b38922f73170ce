"""A points card as one SELECT from a table `applications`, for PostgreSQL or SQLite."""

import math
import textwrap
from functools import cache, partial

from app.errors import InvalidInput
from app.exports.points_card import FLAG_TOKENS, CardField, PointsCard, describe_card
from app.expressions.checker import Expression, Variable
from app.expressions.rendering import quote_text
from app.expressions.sql import SqlColumn, SqlDialect, SqlRenderer, quote_sql_text
from app.expressions.tree import Scalar
from app.schema.derived import TODAY
from app.schema.fields import Field
from app.schema.readers import MAX_ABSOLUTE_VALUE
from app.schema.validation import sanitise_name
from app.statistics.scale import MAX_LOG_ODDS, PD_DIGITS, ROUNDING_OFFSET

_MAX_EXPANDED_NODES = 20_000  # SQL repeats a derived field's definition wherever another one uses it
_HEADER_WIDTH = 110
_TYPE_NAMES = frozendict(number="number", category="text", date="date")


def render_card_sql(card: PointsCard, dialect: SqlDialect) -> str:
    return _CardRenderer(card, dialect).render()


def _format_comment(text: str) -> str:
    """Replace line breaks and other control characters, which would end the comment."""
    return "-- " + "".join(character if character.isprintable() else "?" for character in text)


def _count_expanded_nodes(root: Expression) -> int:
    @cache
    def count_nodes(expression: Expression) -> int:
        return 1 + sum(map(count_nodes, expression.args))

    return count_nodes(root)


class _CardRenderer:
    def __init__(self, card: PointsCard, dialect: SqlDialect) -> None:
        self._card, self._dialect, self._is_sqlite = card, dialect, dialect == "sqlite"
        self._inputs = {field.name: field for field in card.inputs}
        self._expression_renderer = SqlRenderer(dialect, self._get_variable_column)

    def render(self) -> str:
        card, scale = self._card, self._card.scale
        terms = [f"    {card.base_points!r}  -- base points", *map(self._render_field, card.fields)]
        points = "\n".join(["CAST(", *terms, "  AS DOUBLE PRECISION)"])
        log_odds = (
            f"({scale.score!r} - {points}) / {scale.points_per_log_odds!r} - ({math.log(scale.odds)!r})"
        )
        least, greatest = ("min", "max") if self._is_sqlite else ("least", "greatest")
        pd = f"1 / (1 + exp(-{least}({MAX_LOG_ODDS}, {greatest}({-MAX_LOG_ODDS}, {log_odds}))))"
        pd_text = (
            f"printf('%.{PD_DIGITS - 1}e', {pd})"
            if self._is_sqlite
            else f"to_char({pd}, '9.{'9' * (PD_DIGITS - 1)}EEEE')"
        )
        return (
            f"{self._render_header()}\nSELECT applications.*,\n"
            f"  CAST(floor({points} + {ROUNDING_OFFSET!r}) AS INTEGER) AS score,\n"
            f"  -- The same points again, as a PD of {PD_DIGITS} significant digits.\n"
            f"  CAST({pd_text} AS DOUBLE PRECISION) AS pd\nFROM applications;\n"
        )

    def _render_header(self) -> str:
        paragraphs = describe_card(self._card)
        if self._is_sqlite:
            paragraphs.append("For SQLite with its math functions. A date is text, as YYYY-MM-DD.")
        if self._card.uses_today:
            paragraphs.append("In a derived field, today is the current date in UTC.")
        lines = [line for text in paragraphs for line in textwrap.wrap(text, _HEADER_WIDTH)]
        lines.append("The table needs these columns, with exactly these names:")
        lines += (
            f"  {field.name} ({'yes or no' if field.flag else _TYPE_NAMES[field.type]})"
            for field in self._card.inputs
        )
        return "\n".join(map(_format_comment, lines))

    def _render_field(self, card_field: CardField) -> str:
        field, expression = card_field.field, card_field.expression
        value = self._render_input(field) if expression is None else self._render_derived(field, expression)
        branches = [("value IS NULL", card_field.missing)]
        branches += (
            (f"value IN ({', '.join(map(self._render_literal, values))})", points)
            for points, values in card_field.values.items()
        )
        branches += ((f"value < {bound!r}", points) for bound, points in card_field.ranges)
        if expression and expression.type == "number":
            branches.insert(1, (f"abs(value) > {MAX_ABSOLUTE_VALUE!r}", card_field.missing))
        title = f"{field.name} = {field.derivation.expression}" if field.derivation else field.name
        # The barrier keeps the planner from evaluating a derived field once for each branch.
        barrier = " LIMIT 1 OFFSET 0" if expression else ""
        return "\n".join(
            [
                f"    {_format_comment(title)}",
                "    + (SELECT CASE",
                *(f"        WHEN {condition} THEN {points.value!r}" for condition, points in branches),
                f"        ELSE {card_field.other.value!r}",
                f"      END FROM (SELECT {value} AS value{barrier}) AS field)",
            ]
        )

    def _render_derived(self, field: Field, expression: Expression) -> str:
        node_count = _count_expanded_nodes(expression)
        if node_count > _MAX_EXPANDED_NODES:
            raise InvalidInput(
                f"Derived field '{sanitise_name(field.name)}' expands to {node_count:,} operations in SQL, "
                f"and the limit is {_MAX_EXPANDED_NODES:,}."
            )
        return self._expression_renderer.render_result(expression)

    def _render_literal(self, value: str | float) -> str:
        return quote_sql_text(value, self._dialect) if isinstance(value, str) else repr(value)

    def _render_input(self, field: Field) -> str:
        # Unqualified, SQLite would read the name of an absent column as a text literal.
        column = f"applications.{quote_text(field.name, '"')}"
        if field.type == "category":
            return f"NULLIF(CAST({column} AS TEXT), '')"
        if field.type == "date":
            return f"date({column})" if self._is_sqlite else f"CAST({column} AS DATE)"
        if not field.flag:
            return self._render_number(column)
        text = f"CAST({column} AS TEXT)"
        branches = (
            f"WHEN lower({text}) IN ({', '.join(map(quote_text, tokens))}) THEN {number}"
            for number, tokens in enumerate(FLAG_TOKENS)
        )
        return f"CASE {' '.join(branches)} ELSE {self._render_number(f"NULLIF({text}, '')")} END"

    def _render_number(self, column: str) -> str:
        if self._is_sqlite:  # it casts empty text, and any other that is not a number, to 0
            return f"CASE WHEN {column} = CAST({column} AS REAL) THEN CAST({column} AS REAL) END"
        return f"NULLIF(CAST({column} AS DOUBLE PRECISION), 'NaN')"

    def _get_variable_column(self, variable: Variable) -> SqlColumn:
        if variable == TODAY:
            return SqlColumn("date('now')" if self._is_sqlite else "CAST(now() AT TIME ZONE 'UTC' AS DATE)")
        field = self._inputs[variable.name]
        sql = self._render_input(field)
        if field.type == "category":
            levels = ", ".join(map(self._render_literal, field.levels)) or "NULL"
            sql = f"CASE WHEN {sql} IN ({levels}) THEN {sql} END"
        return SqlColumn(sql, field.special, partial(self._encode_literal, variable))

    def _encode_literal(self, variable: Variable, value: Scalar) -> Scalar:
        program = self._card.derived_program
        code = program.bind_variable(variable).encode(value)[0]
        if math.isnan(code):
            raise InvalidInput(
                f"A derived field compares '{sanitise_name(variable.name)}' with a spelling of missing, "
                "which SQL cannot express. Write 'is null' in the spec."
            )
        return program.texts_by_input[variable.name][int(code)] if variable.type == "text" else code
