"""Ordering named definitions, such as derived fields, that refer to each other."""

from collections.abc import Callable, Iterable, Mapping
from graphlib import CycleError, TopologicalSorter

from app.expressions.tree import ExpressionError, Node


def sort_definitions(
    trees_by_key: Mapping[str, Iterable[Node]], find_key: Callable[[Node], str | None]
) -> list[str]:
    """Return the keys, each after those that it uses. Raise `ExpressionError` for a cycle.

    `find_key` returns the key of the definition that a "name" node refers to, or None for any other name.
    """
    dependencies = {
        key: [
            used for tree in trees for node in tree.walk() if node.op == "name" and (used := find_key(node))
        ]
        for key, trees in trees_by_key.items()
    }
    try:
        return list(TopologicalSorter(dependencies).static_order())
    except CycleError as error:
        cycle = error.args[1][::-1]
        raise ExpressionError(cycle[0], 0, f"depends on itself: {' -> '.join(cycle)}") from None
