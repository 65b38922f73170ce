"""Converting sqlglot's tree into ours. sqlglot accepts all of SQL and more, so only listed nodes are converted."""

import math
import re
from datetime import date

from sqlglot import Dialect, ParseError, TokenError, TokenType, exp

from app.expressions.signatures import FUNCTION_NAMES, KEYWORDS, SIGNATURES
from app.expressions.tree import ExpressionError, Node

MAX_DEPTH = 32

_BINARY_OPERATORS: dict[type[object], str] = {
    exp.Add: "+",
    exp.Sub: "-",
    exp.Mul: "*",
    exp.Div: "/",
    exp.LT: "<",
    exp.LTE: "<=",
    exp.GT: ">",
    exp.GTE: ">=",
    exp.EQ: "=",
    exp.NEQ: "!=",
}
_SYMBOLS = frozenset({*_BINARY_OPERATORS.values(), "<>", "==", "(", ")", ",", "."})
_LITERAL_TOKENS = frozenset({TokenType.STRING, TokenType.NUMBER, TokenType.IDENTIFIER})
_WORD = re.compile(r"\w+")
_SYNTAX_HINT = "Write text in single quotes, and a name that has spaces in double quotes"
_REPLACEMENTS = frozendict(
    {
        "^": "power(x, 2)",
        "%": "a plain number, such as 0.35 for 35% of a ratio",
        "&&": "and",
        "&": "and",
        "||": "or",
        "|": "or",
        "!": "not",
        "[": "parentheses, as in x in (1, 2)",
        **dict.fromkeys(("=>", "≥"), ">="),
        "≤": "<=",
        "≠": "!=",
    }
)
_TOO_DEEP = f"is nested more than {MAX_DEPTH} levels deep"


def convert_text(text: str, key: str) -> Node:
    dialect = Dialect()
    try:
        tokens = dialect.tokenize(text)
    except TokenError:
        raise ExpressionError(key, len(text), "a quote or a comment is not closed") from None
    if not tokens:
        raise ExpressionError(key, 0, "is empty")
    for token, next_token in zip(tokens, [*tokens[1:], None], strict=True):
        word, position = token.text.lower(), token.start + 1
        next_type = next_token and next_token.token_type
        if token.token_type in _LITERAL_TOKENS or word in KEYWORDS:
            continue
        if word in _SYMBOLS:
            if word == "," and next_type in (TokenType.COMMA, TokenType.R_PAREN):
                raise ExpressionError(key, position, "a value must follow ','")
        elif not _WORD.fullmatch(word):
            hint = f": use {_REPLACEMENTS[word]}" if word in _REPLACEMENTS else ""
            raise ExpressionError(key, position, f"{token.text[:80]!r} is not supported{hint}")
        elif next_type == TokenType.L_PAREN and word not in FUNCTION_NAMES:
            detail = f"'{word[:80]}' is not a function. The functions are {', '.join(FUNCTION_NAMES)}"
            raise ExpressionError(key, position, detail)
        elif next_type == TokenType.L_PAREN:
            token.text = f"_{word}"  # unknown to sqlglot, which then keeps the arguments as written
            token.token_type = TokenType.VAR
        elif word != "date" or next_type != TokenType.STRING:
            token.token_type = TokenType.IDENTIFIER  # a field may be named like an SQL keyword
    try:
        return _Converter(key).convert(next(iter(dialect.parser().parse(tokens, text)), None), 1)
    except ParseError as error:
        if isinstance(error.__cause__, RecursionError):
            raise ExpressionError(key, 0, _TOO_DEEP) from None
        position = _locate_error(text, error)
        raise ExpressionError(key, position, f"invalid syntax. {_SYNTAX_HINT}") from None
    except RecursionError:
        raise ExpressionError(key, 0, _TOO_DEEP) from None


def _locate_error(text: str, error: ParseError) -> int:
    record = error.errors[0] if error.errors else {}
    line_start = sum(map(len, text.splitlines(keepends=True)[: (record.get("line") or 1) - 1]))
    return max(1, line_start + int(record.get("col") or 1) - len(record.get("highlight") or " ") + 1)


def _find_position(source: exp.Expr) -> int:
    return min((int(node.meta["start"]) + 1 for node in source.walk() if "start" in node.meta), default=1)


class _Converter:
    def __init__(self, key: str) -> None:
        self._key = key

    def convert(self, source: exp.Expr | None, depth: int) -> Node:
        if source is None:
            raise ExpressionError(self._key, 0, "is incomplete")
        if depth > MAX_DEPTH:
            raise ExpressionError(self._key, 0, _TOO_DEEP)
        position = _find_position(source)

        def build_node(op: str, *arguments: exp.Expr) -> Node:
            return Node(op, tuple(self.convert(item, depth + 1) for item in arguments), position=position)

        if isinstance(source, exp.Predicate) and not isinstance(source, exp.Is):
            self._check_null_operands(source, position)
        match source:
            case exp.Paren():
                return self.convert(source.this, depth)
            case exp.Column(this=exp.Identifier()) if not source.args.get("db"):
                return Node("name", value=source.name, scope=source.table.lower(), position=position)
            case exp.Literal() if source.is_string:
                return Node("text", value=source.name, position=position)
            case exp.Literal():
                return Node("number", value=self._parse_number(source.name, position), position=position)
            case exp.Boolean():
                return Node("boolean", value=bool(source.this), position=position)
            case exp.Null():
                return Node("null", position=position)
            case exp.Cast(this=exp.Literal()):
                return Node("date", value=self._parse_date(source.this.name, position), position=position)
            case exp.Neg():
                node = build_node("negate", source.this)
                if node.args[0].op == "number" and isinstance(number := node.args[0].value, int | float):
                    return Node("number", value=-number, position=position)
                return node
            case exp.And() | exp.Or():
                return build_node(source.key, *source.flatten(unnest=False))
            case exp.Not():
                node = build_node("not", source.this)
                is_membership = node.args[0].op == "in"
                return Node("not in", node.args[0].args, position=position) if is_membership else node
            case exp.In() if source.expressions:
                return build_node("in", source.this, *source.expressions)
            case exp.Between():
                return build_node("between", source.this, source.args["low"], source.args["high"])
            case exp.Is(expression=exp.Null()):
                node = build_node("is null", source.this)
                return Node("not", (node,), position=position) if source.args.get("negate") else node
            case exp.Is():
                detail = "only null may follow is: write flag, not flag, or coalesce(flag, false)"
                raise ExpressionError(self._key, position, detail)
            case exp.Case():
                arguments: list[exp.Expr] = []
                for branch in source.args["ifs"]:
                    condition = branch.this
                    if source.this is not None:
                        condition = exp.EQ(this=source.this.copy(), expression=condition)
                    arguments += condition, branch.args["true"]
                return build_node("case", *arguments, source.args.get("default") or exp.Null())
            case exp.Anonymous() if source.name.startswith("_") and source.name[1:] in FUNCTION_NAMES:
                self._check_argument_count(source.name[1:], len(source.expressions), position)
                return build_node(source.name[1:], *source.expressions)
            case exp.Alias():
                position = _find_position(source.args["alias"])
                raise ExpressionError(self._key, position, f"an operator is missing. {_SYNTAX_HINT}")
            case _ if type(source) in _BINARY_OPERATORS:
                return build_node(_BINARY_OPERATORS[type(source)], source.this, source.expression)
        raise ExpressionError(self._key, position, f"this syntax is not supported. {_SYNTAX_HINT}")

    def _check_null_operands(self, comparison: exp.Expr, position: int) -> None:
        if any(isinstance(operand.unnest(), exp.Null) for operand in comparison.iter_expressions()):
            detail = "a comparison with null is always null: write x is null, or x is not null"
            raise ExpressionError(self._key, position, detail)

    def _check_argument_count(self, name: str, count: int, position: int) -> None:
        signature = SIGNATURES[name]
        if not signature.min_count <= count <= signature.max_count:
            raise ExpressionError(self._key, position, f"expected {name}({signature.parameters})")

    def _parse_number(self, text: str, position: int) -> int | float:
        try:
            number = float(text)
        except ValueError:
            number = math.inf
        if number > 1e18:
            raise ExpressionError(self._key, position, "expected a number no larger than 1e18")
        return int(text) if text.isdigit() else number

    def _parse_date(self, text: str, position: int) -> str:
        try:
            return date.fromisoformat(text).isoformat()
        except ValueError:
            raise ExpressionError(self._key, position, "expected a date such as '2026-01-31'") from None
