"""The syntax tree of an expression. Its JSON form is stored, so operation names and keys never change."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NotRequired, TypedDict

from app.errors import FieldError, InvalidInput

type Scalar = bool | int | float | str

# "value" is a constant of a policy's list form, which is read as the compared field reads its input.
LITERALS = frozenset({"number", "text", "date", "boolean", "null", "value"})
ARITHMETIC = frozenset({"+", "-", "*", "/"})
ORDERINGS = frozenset({"<", "<=", ">", ">="})
COMPARISONS = ORDERINGS | {"=", "!="}


class NodeJson(TypedDict):
    op: str
    args: NotRequired[list[NodeJson]]
    value: NotRequired[Scalar]
    scope: NotRequired[str]
    position: NotRequired[int]


@dataclass(frozen=True, slots=True)
class Node:
    """A literal, a name, an operator or a function call.

    The `args` of "case" are condition and result pairs, then the default. Those of "in" are the subject, then
    the candidates.
    """

    op: str
    args: tuple[Node, ...] = ()
    value: Scalar | None = None  # of a literal or a name; a date is in ISO format
    scope: str = ""  # the qualifier of a name: "terms" in terms.apr
    position: int = field(default=0, compare=False)  # 1-based index into the source text; 0 if there is none

    @property
    def qualified_name(self) -> str:
        return f"{self.scope}.{self.value}" if self.scope else str(self.value)

    def walk(self) -> Iterator[Node]:
        yield self
        for argument in self.args:
            yield from argument.walk()


class ExpressionError(InvalidInput):
    """An invalid expression, reported under the spec's or policy's `key`."""

    def __init__(self, key: str, position: int, detail: str) -> None:
        error = FieldError(key, f"at position {position}: {detail}" if position else detail)
        super().__init__(str(error), errors=[error])
        self._arguments = key, position, detail

    def __reduce__(self) -> tuple[type[ExpressionError], tuple[str, int, str]]:
        return ExpressionError, self._arguments


def serialize_tree(node: Node) -> NodeJson:
    content: NodeJson = {"op": node.op}
    if node.args:
        content["args"] = [serialize_tree(argument) for argument in node.args]
    if node.value is not None:
        content["value"] = node.value
    if node.scope:
        content["scope"] = node.scope
    if node.position:
        content["position"] = node.position
    return content


def deserialize_tree(content: NodeJson) -> Node:
    return Node(
        content["op"],
        tuple(map(deserialize_tree, content.get("args", ()))),
        content.get("value"),
        content.get("scope", ""),
        content.get("position", 0),
    )
