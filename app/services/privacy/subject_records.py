"""Finding a data subject's records by following their ids through the log and the training data."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from app.errors import FieldError, InvalidInput
from app.intake.inference.identifiers import select_borrower_id_columns
from app.schema.parsing import normalise_name
from app.schema.spec import Spec
from app.services.context import Context
from app.services.decision_log.flattening import LoggedApplicationReader
from app.services.identifiers import parse_product_name
from app.services.privacy.schemas import DataSubject, StoredLoan
from app.services.privacy.training_data import StoredLoans
from app.storage import privacy, registry
from app.storage.database import Connection
from app.storage.decisions import DecisionKeyRow, StoredDecisionRow
from app.storage.registry import RunRow


class RunLoans(NamedTuple):
    run: RunRow
    loans: dict[int, StoredLoan]  # by row index


@dataclass(frozen=True)
class DataSubjectRecords:
    decisions: list[StoredDecisionRow]
    training_loans: list[RunLoans]
    searched_run_count: int
    # Decisions of another borrower id, whose outcomes a later correction moved to the subject.
    reassigned_outcome_keys: list[DecisionKeyRow]


def find_subject_records(context: Context, subject: DataSubject) -> DataSubjectRecords:
    borrower_id = subject.borrower_id or None
    if not borrower_id and not any(subject.application_ids):
        raise InvalidInput.from_field_errors(
            FieldError("--borrower", "is required, unless --application is given")
        )
    if bool(subject.application_ids) != bool(subject.product):
        raise InvalidInput.from_field_errors(
            FieldError("--product", "and --application must be given together")
        )
    ids_by_product: defaultdict[str, set[str]] = defaultdict(set)  # application ids
    with context.database.read() as connection:
        if subject.product:
            product = registry.get_product(connection, parse_product_name(subject.product)).name
            ids_by_product[product].update(subject.application_ids)
        runs = privacy.list_runs(connection)
        borrower_rows = (
            _find_borrower_decisions(context, connection, borrower_id, runs) if borrower_id else ()
        )
        decisions_by_id = {row.id: row for row in borrower_rows}
    for row in decisions_by_id.values():
        ids_by_product[row.product].add(row.application_id)

    # Iterate to a fixed point: a loan in one run can have an application id that is the only link to
    # another run or to the log.
    previous_id_count = None
    while previous_id_count != (id_count := sum(map(len, ids_by_product.values()))):
        previous_id_count = id_count
        training_loans = [
            _find_run_loans(context, run, borrower_id, ids_by_product[run.product]) for run in runs
        ]
        for run, loans in training_loans:
            ids_by_product[run.product].update(
                loan["application_id"] for loan in loans.values() if loan["application_id"] is not None
            )
    with context.database.read() as connection:
        for product, application_ids in ids_by_product.items():
            rows = privacy.list_application_decisions(connection, product, application_ids)
            decisions_by_id |= {row.id: row for row in rows if not borrower_id or row.borrower_id is None}
        outcome_keys = privacy.list_borrower_outcome_keys(connection, borrower_id) if borrower_id else []
    return DataSubjectRecords(
        [decisions_by_id[decision_id] for decision_id in sorted(decisions_by_id)],
        [run_loans for run_loans in training_loans if run_loans.loans],
        len(runs),
        [key for key in outcome_keys if key.id not in decisions_by_id],
    )


def _find_borrower_decisions(
    context: Context, connection: Connection, borrower_id: str, runs: Iterable[RunRow]
) -> Iterator[StoredDecisionRow]:
    """Yield decisions that have `borrower_id` in that column, or in an id field of the application."""
    yield from privacy.list_borrower_decisions(connection, borrower_id)
    id_fields: defaultdict[str, set[str]] = defaultdict(set)
    for run in runs:
        for name in select_borrower_id_columns(Spec.model_validate(run.spec).id):
            id_fields[run.product].add(normalise_name(name))
    escaped_id = msgspec.json.encode(borrower_id).decode()[1:-1]
    for product, field_names in id_fields.items():
        reader = LoggedApplicationReader(context, product)
        for row in privacy.list_decisions_containing(connection, product, escaped_id):
            application = reader.read(row.application, row.policy_version)
            id_values = (value for name, value in application.items() if normalise_name(name) in field_names)
            if any(str(value).strip() in (borrower_id, f"{borrower_id}.0") for value in id_values):
                yield row


def _find_run_loans(
    context: Context, run: RunRow, borrower_id: str | None, application_ids: set[str]
) -> RunLoans:
    stored_loans = StoredLoans.from_run(context, run)
    subject_loans = stored_loans.find_loans([borrower_id], ()) if borrower_id else {}
    for index, loan in stored_loans.find_loans((), application_ids).items() if application_ids else ():
        # Two lending systems can use the same application id for different borrowers.
        if not borrower_id or loan["borrower_id"] in (None, borrower_id, loan["application_id"]):
            subject_loans[index] = loan
    return RunLoans(run, subject_loans)
