"""The policy of `credit_policy` as zen-engine decision graphs."""

import re
from itertools import pairwise

from benchmarks.credit_policy import DERIVED, SEGMENTS, TERMS, build_rules

_FUNCTION_TRANSLATIONS = {
    "job_days": "d(today).diff(d(employed_since), 'day')",
    "payment": "loan_amount * (apr / 1200) / (1 - 1 / (1 + apr / 1200) ^ term_months)",
}


def _translate_expression(text, local_names=()):
    """`local_names` are the earlier keys of the same expression node, which ZEN reads through `$`."""
    text = text.replace(" = ", " == ").replace("terms.", "")
    text = re.sub(r" in \((.*?)\)", r" in [\1]", text)
    text = re.sub(r"coalesce\((\w+), (\w+)\)", r"(\1 ?? \2)", text)
    text = re.sub(r"least\((.*?)\)", r"min([\1])", text)
    return re.sub(r"'.*?'|\w+", lambda match: f"$.{match[0]}" if match[0] in local_names else match[0], text)


def _format_first_match(rows):
    """`rows` are pairs of a condition and a value. The last has no condition."""
    (when, value), *other_rows = rows
    return f"({when}) ? {value} : ({_format_first_match(other_rows)})" if other_rows else str(value)


def _build_expression_node(expressions, passes_through):
    rows = [
        {"id": key, "key": key, "value": _translate_expression(text, list(expressions)[:index])}
        for index, (key, text) in enumerate(expressions.items())
    ]
    return "expressionNode", {"expressions": rows, "passThrough": passes_through}


def _build_table_node(output_names, rows):
    columns = "when", *output_names
    return "decisionTableNode", {
        "hitPolicy": "first",
        "passThrough": True,
        "inputs": [{"id": "when", "name": "when"}],
        "outputs": [{"id": name, "name": name, "field": name} for name in output_names],
        "rules": [
            {"_id": str(index)}
            | {
                column: _translate_expression(str(cell or ""))
                for column, cell in zip(columns, row, strict=True)
            }
            for index, row in enumerate(rows)
        ],
    }


def _build_graph(*nodes):
    nodes = [
        {"id": str(index), "name": f"node_{index}", "type": node_type, "content": content}
        for index, (node_type, content) in enumerate((("inputNode", {}), *nodes, ("outputNode", {})))
    ]
    edges = [{"id": f"edge_{a['id']}", "sourceId": a["id"], "targetId": b["id"]} for a, b in pairwise(nodes)]
    return {"nodes": nodes, "edges": edges}


def build_graphs(cutoff, rule_count):
    """Return equivalent graphs by layout. Each gives `apr`, `limit`, `cutoff` and the indices of the `fired` rules."""
    derived = DERIVED | _FUNCTION_TRANSLATIONS
    income = {"income": derived.pop("income")}
    terms = [(when, round(apr, 1), limit) for when, apr, limit in TERMS]
    cutoffs = [*((when, cutoff + shift) for when, shift in SEGMENTS), (None, cutoff)]
    flags = ", ".join(
        f"({when}) ? {index} : -1" for index, (_, _, when) in enumerate(build_rules(rule_count))
    )
    outputs = {"cutoff": _format_first_match(cutoffs), "fired": f"filter([{flags}], # >= 0)"}
    term_expressions = {
        name: _format_first_match([(row[0], row[column]) for row in terms])
        for column, name in enumerate(("apr", "limit"), 1)
    }
    return {
        "one expression node": _build_graph(
            _build_expression_node(income | term_expressions | derived | outputs, passes_through=False)
        ),
        "a decision table": _build_graph(
            _build_expression_node(income, passes_through=True),
            _build_table_node(("apr", "limit"), terms),
            _build_expression_node(derived, passes_through=True),
            _build_expression_node({"apr": "apr", "limit": "limit"} | outputs, passes_through=False),
        ),
    }
