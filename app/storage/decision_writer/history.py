"""The statements that read a batch's borrower histories, and keep them current when an application is resubmitted.

An application belongs to the borrower that its standing decision names or, if that names none, to the last
one named. A look-up reads at most `MAX_HISTORY_COUNT + 1` rows for each count, because the commit of a
resubmission sets `borrower_superseded` on the earlier decisions, which moves them out of the index range.
"""

from collections.abc import Collection, Iterable
from functools import cache
from typing import NamedTuple

import msgspec

from app.policy.namespace import MAX_HISTORY_COUNT
from app.storage.bulk import dump_json
from app.storage.decision_writer.connection import Statement
from app.storage.decisions import HISTORY_TIMESTAMP_SQL
from app.storage.standing_decisions import build_standing_id_sql

type ApplicationKey = tuple[str, str]  # a product and an application id


class BorrowerHistory(NamedTuple):
    defaulted_applications: frozenset[ApplicationKey]
    recent_applications: frozenset[ApplicationKey]


class DecidedApplication(NamedTuple):
    """An application that already has a standing decision."""

    has_outcome: bool
    has_defaulted: bool


class HistoryLookup(NamedTuple):
    histories: dict[str, BorrowerHistory]  # by borrower id; omits a borrower who has none
    decided_applications: dict[str, DecidedApplication]  # by application id


_LOOKUP_DECODER = msgspec.json.Decoder(
    tuple[
        list[tuple[str, frozenset[tuple[str, str]] | None, frozenset[tuple[str, str]] | None]] | None,
        list[tuple[str, int | None]] | None,
    ]
)


@cache
def _build_lookup_sql(is_sqlite: bool) -> str:
    if is_sqlite:
        borrower_ids, since, product, application_ids = "json_each(?1)", "?2", "?3", "json_each(?4)"
        # Without `json`, newer SQLite treats a subquery's result as a string, and quotes it.
        aggregate, build_array, as_json = "json_group_array", "json_array", "json"
        index_hint = "INDEXED BY {}"
    else:
        borrower_ids, since = "json_array_elements_text($1::json)", "$2"
        product, application_ids = "$3", "json_array_elements_text($4::json)"
        aggregate, build_array, as_json, index_hint = "json_agg", "json_build_array", "", ""

    def build_list_sql(cells: str, source: str) -> str:
        return f"{as_json}((SELECT {aggregate}({build_array}({cells})) {source}))"

    defaults = (
        f"FROM outcomes {index_hint.format('defaults_by_borrower')} WHERE bad AND borrower_id = b.value"
    )
    recent = (
        f"FROM decisions {index_hint.format('decisions_by_borrower')} "
        f"WHERE borrower_id = b.value AND {HISTORY_TIMESTAMP_SQL} >= {since}"
    )
    default_keys, recent_keys = (
        build_list_sql(
            "product, application_id",
            f"FROM (SELECT product, application_id {source} LIMIT {MAX_HISTORY_COUNT + 1}) AS sample",
        )
        for source in (defaults, recent)
    )
    # Most borrowers have no history and most applications are new, which three index probes establish.
    histories = build_list_sql(
        f"b.value, {default_keys}, {recent_keys}",
        f"FROM {borrower_ids} AS b WHERE coalesce((SELECT 1 {recent} LIMIT 1), (SELECT 1 {defaults} LIMIT 1)) = 1",
    )
    decided_applications = build_list_sql(
        "a.value, (SELECT CASE WHEN bad THEN 1 ELSE 0 END FROM outcomes "
        f"WHERE product = {product} AND application_id = a.value)",
        f"FROM {application_ids} AS a WHERE {build_standing_id_sql(product, 'a.value')} IS NOT NULL",
    )
    return f"SELECT {build_array}({histories}, {decided_applications})"


def build_lookup_statement(
    is_sqlite: bool, borrower_ids: Collection[str], since: str, product: str, application_ids: Collection[str]
) -> Statement:
    parameters = dump_json(borrower_ids), since, product, dump_json(application_ids)
    return _build_lookup_sql(is_sqlite), parameters


def parse_lookup(content: str | bytes) -> HistoryLookup:
    histories, applications = _LOOKUP_DECODER.decode(content)
    return HistoryLookup(
        {
            borrower_id: BorrowerHistory(defaulted or frozenset(), recent or frozenset())
            for borrower_id, defaulted, recent in histories or ()
        },
        {
            application_id: DecidedApplication(has_outcome=bad is not None, has_defaulted=bool(bad))
            for application_id, bad in applications or ()
        },
    )


class Resubmission(NamedTuple):
    """An application that a batch decides again, naming a borrower."""

    product: str
    application_id: str
    has_outcome: bool


@cache
def _build_supersede_sql(is_sqlite: bool) -> str:
    product, application_ids = (
        ("?1", "json_each(?2)") if is_sqlite else ("$1", "json_array_elements_text($2::json)")
    )

    def build_membership_sql(query: str) -> str:
        """PostgreSQL may plan IN as a join that scans the whole table, but never an array."""
        return f"IN ({query})" if is_sqlite else f"= ANY(ARRAY({query}))"

    # `coalesce` hides the predicate of the partial borrower index from the planner.
    ranked_decisions = f"""
        SELECT id, row_number() OVER (PARTITION BY application_id ORDER BY id DESC) AS recency
        FROM decisions {"INDEXED BY decisions_by_application" if is_sqlite else ""}
        WHERE application_id {build_membership_sql(f"SELECT value FROM {application_ids}")}
            AND test = false AND borrower_superseded = false
            AND product || '' = {product} AND coalesce(borrower_id, '') <> ''
    """
    earlier_ids = f"SELECT id FROM ({ranked_decisions}) AS ranked WHERE recency > 1"
    return f"UPDATE decisions SET borrower_superseded = true WHERE id {build_membership_sql(earlier_ids)}"


@cache
def _build_reassign_outcome_sql(is_sqlite: bool) -> str:
    product, application_id = ("?1", "?2") if is_sqlite else ("$1", "$2")
    standing_id = build_standing_id_sql(product, application_id)
    return f"""
        UPDATE outcomes
        SET borrower_id = coalesce((SELECT borrower_id FROM decisions WHERE id = {standing_id}), borrower_id)
        WHERE product = {product} AND application_id = {application_id}
    """


def build_resubmission_statements(is_sqlite: bool, resubmissions: Iterable[Resubmission]) -> list[Statement]:
    """Build the statements that follow the insert. They depend only on stored rows, so a retry is harmless."""
    ids_by_product: dict[str, list[str]] = {}
    outcome_statements: list[Statement] = []
    for product, application_id, has_outcome in sorted(resubmissions):  # one lock order for all replicas
        ids_by_product.setdefault(product, []).append(application_id)
        if has_outcome:
            outcome_statements.append((_build_reassign_outcome_sql(is_sqlite), (product, application_id)))
    return [
        *(
            (_build_supersede_sql(is_sqlite), (product, dump_json(application_ids)))
            for product, application_ids in ids_by_product.items()
        ),
        *outcome_statements,
    ]
