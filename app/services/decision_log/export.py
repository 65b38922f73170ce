"""Exporting logged decisions as CSV."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

from app.schema.parsing import normalise_name
from app.schema.spreadsheet import format_csv_rows
from app.scoring.results import REASON_COLUMNS, add_column_prefix, flatten_result
from app.services.context import Context
from app.services.decision_log.schemas import DecisionFilters, LoggedDecision
from app.services.decision_log.search import serialize_decision_rows
from app.services.registry.loading import load_policy
from app.storage import challenges, decisions, registry
from app.storage.bulk import dump_json
from app.storage.decisions import DecisionQuery, StoredDecisionRow

_PAGE_SIZE = 500
# Consumers may read columns by position: add new ones at the end.
_COLUMNS = (
    *("decision_id", "decided_at", "product", "application_id", "borrower_id", "decision", "final_decision"),
    *("score", "pd", "cutoff", "policy_version", "caller", "test", "model_version", "model_family"),
    *REASON_COLUMNS,
    *("bad", "application", "superseded_by"),
    *("reviewer", "reviewed_at", "review_reason", "review_note", "final_terms"),
)


_normalise_column = lru_cache(maxsize=1024)(normalise_name)


def _list_optional_columns(context: Context, query: DecisionQuery) -> list[str]:
    """Return the columns that any policy of the exported products defines, then `metadata` and `arm` if used."""
    with context.database.read() as connection:
        products = [row for row in registry.list_products(connection) if query.product in (None, row.name)]
        latest_versions = [registry.get_latest_policy_version(connection, row.name) for row in products]
        has_arms = any(challenges.list_challenges(connection, row.name) for row in products)
        has_metadata = decisions.has_metadata(connection, query)
    has_grades = False
    terms: dict[str, str] = {}  # the names, by normalised name
    offer_fields: dict[str, str] = {}
    for product, latest_version in zip(products, latest_versions, strict=True):
        for version in range(1, latest_version + 1):
            policy = load_policy(context, product.name, version)
            has_grades |= bool(policy.grades)
            terms |= {normalise_name(name): name for name in policy.term_names}
            if offer := policy.offer:
                names = [*policy.offer_field_names, *offer.recompute]
                offer_fields |= {normalise_name(name): name for name in names}
    return [
        *["grade"] * has_grades,
        *add_column_prefix("terms", dict.fromkeys(terms.values())),
        *add_column_prefix("offer", dict.fromkeys(offer_fields.values())),
        *["metadata"] * has_metadata,
        *["arm"] * has_arms,
    ]


def _build_csv_row(
    decision: LoggedDecision, row: StoredDecisionRow, optional_keys: Sequence[str]
) -> list[object]:
    """`optional_keys` are normalised, as a policy and a model may spell one field differently."""
    review: Mapping[str, object] = decision["reviews"][-1] if decision["reviews"] else {}
    cells: Mapping[str, object] = {
        **decision,
        **flatten_result(decision),
        "model_version": decision["model"]["version"],
        "model_family": decision["model"]["family"],
        "bad": decision["outcome"]["bad"] if decision["outcome"] else None,
        "application": row.application,
        "metadata": row.metadata,
        "reviewer": review.get("reviewer"),
        "reviewed_at": review.get("reviewed_at"),
        "review_reason": review.get("reason"),
        "review_note": review.get("note"),
        "final_terms": dump_json(decision["final_terms"]) if "final_terms" in decision else None,
    }
    optional_cells = (
        {_normalise_column(name): value for name, value in cells.items()} if optional_keys else {}
    )
    return [*(cells[column] for column in _COLUMNS), *map(optional_cells.get, optional_keys)]


def _iter_csv_chunks(context: Context, query: DecisionQuery) -> Iterator[str]:
    optional_columns = _list_optional_columns(context, query)
    optional_keys = list(map(_normalise_column, optional_columns))
    yield format_csv_rows([(*_COLUMNS, *optional_columns)])
    for rows in decisions.iter_decisions(context.database, StoredDecisionRow, query, _PAGE_SIZE):
        with context.database.read() as connection:
            page = serialize_decision_rows(connection, rows)
        yield format_csv_rows(
            [_build_csv_row(decision, row, optional_keys) for decision, row in zip(page, rows, strict=True)]
        )


def export_decisions(context: Context, filters: DecisionFilters) -> Iterator[str]:
    """Validate `filters` immediately, and return an iterator that reads one page per CSV chunk."""
    return _iter_csv_chunks(context, filters.to_query())
