"""Decision logs in which one borrower or one application has nearly every row."""

from datetime import UTC, datetime, timedelta
from itertools import batched

from app.clock import format_timestamp
from app.policy.schemas import DEFAULT_POLICY_TOML, parse_policy
from app.services.online_scoring.borrower_history import BorrowerHistoryCache
from app.storage.decision_writer.writer import MAX_BATCH_SIZE, DecisionRow

BORROWER, PRODUCT = "B-1", "consumer"
DECIDED_AT = datetime(2026, 3, 4, tzinfo=UTC)
SINCE = DECIDED_AT - timedelta(days=30)
_BASE_ROW = DecisionRow(*[None] * len(DecisionRow._fields))._replace(
    decided_at=format_timestamp(DECIDED_AT),
    product=PRODUCT,
    borrower_id=BORROWER,
    caller="scorer",
    is_test=False,
    model_version=1,
    policy_version=1,
    decision="approve",
    score=600,
    pd=0.1,
    bins=b"",
    application=b"{}",
    response=b'"%b"' % (b"x" * 500),
)
# Each function returns the columns in which decision `index` differs from the others.
SKEWED_LOGS = {
    "many applications": lambda index: {},
    "many defaults": lambda index: {},
    "many old applications": lambda index: {"decided_at": format_timestamp(SINCE - timedelta(days=1))},
    "many tests": lambda index: {"application_id": "A-0", "is_test": True},
    "one application rescored": lambda index: {"application_id": "A-0"},
    "every borrower id corrected": lambda index: {
        "application_id": f"A-{index // 2}",
        "borrower_id": "B-2" if index % 2 else BORROWER,
    },
}


async def append_decisions(installation, writer, log_name, indices):
    """Commit the decisions `indices` of the log `log_name` as the scoring path does, but without a model."""
    policy = parse_policy(DEFAULT_POLICY_TOML)
    for batch_indices in batched(indices, MAX_BATCH_SIZE, strict=False):
        rows = [
            _BASE_ROW._replace(id=f"D-{index:07}", application_id=f"A-{index}")._replace(
                **SKEWED_LOGS[log_name](index)
            )
            for index in batch_indices
        ]
        histories = BorrowerHistoryCache(writer, DECIDED_AT)
        await histories.load_histories(
            PRODUCT, policy, [row.borrower_id for row in rows], [row.application_id for row in rows]
        )
        for row in rows:
            histories.get_history_values(
                row.borrower_id, row.application_id, record_application=not row.is_test
            )
        await writer.write_batch(rows, histories.resubmissions)
    if log_name == "many defaults":
        installation.execute_sql(
            """INSERT INTO outcomes (product, application_id, decision_id, borrower_id, decided_on,
                model_version, risk, status, bad, counts_from, revision, reports)
            SELECT product, application_id, id, borrower_id, 1, 1, 0, 'bad', true, 0, 1, '[]'
            FROM decisions WHERE id >= :first_id""",
            first_id=f"D-{indices[0]:07}",
        )
