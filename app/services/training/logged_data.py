"""Training data from the decision log and the recorded outcomes."""

from collections.abc import Iterator
from datetime import UTC, date

import numpy as np

from app.clock import get_current_time
from app.errors import FieldError, InvalidInput
from app.intake.datasets import serialization
from app.intake.datasets.loan_dataset import LoanDataset
from app.intake.datasets.serialization import LoggedLoan
from app.policy.loan_status import NOT_TAKEN_UP
from app.schema.arrays import FloatArray
from app.schema.fields import Schema
from app.schema.normaliser import Normaliser
from app.schema.spec import Spec
from app.services.context import Context
from app.services.decision_log.flattening import LoggedApplicationReader
from app.services.decision_log.schemas import DecisionFilters
from app.services.registry.loading import get_version_run
from app.services.training.storage_dates import load_storage_dates
from app.storage import decisions, files, outcomes, registry


def _check_same_outcome(stored_spec: Spec, spec: Spec) -> None:
    for key in ("target", "bad", "good", "days_past_due"):
        if getattr(spec, key) != getattr(stored_spec, key):
            raise InvalidInput.from_field_errors(
                FieldError(key, "cannot change without a file: stored loans keep their labels")
            )


def load_retraining_loans(context: Context, product: str, spec: Spec) -> LoanDataset:
    """Load the current model's training data and every logged loan whose outcome is mature."""
    with context.database.read() as connection:
        run = get_version_run(connection, product)
        _check_same_outcome(Spec.model_validate(run.spec), spec)
        content = files.load_file(connection, run.data_file)
        content = serialization.write_storage_dates(content, load_storage_dates(connection, run, content))
        unlabelled_ids = outcomes.list_unlabelled_applications(connection, product)
    if unlabelled_ids:  # an earlier run may have included a loan whose label a correction has since removed
        matching_loans = serialization.find_loans(content, spec, (), unlabelled_ids)
        content = serialization.remove_loans(
            content, [index for index, loan in matching_loans.items() if loan["logged"]]
        )
    reader = LoggedApplicationReader(context, product)
    logged_loans = [
        LoggedLoan(
            reader.read(row.application, row.policy_version),
            row.application_id,
            row.borrower_id,
            date.fromordinal(row.decided_on),
            row.label,
        )
        for page in outcomes.iter_mature_loans(context.database, product, get_current_time().date())
        for row in page
    ]
    if logged_loans:
        # A deterministic order, so that the same records give the same model.
        logged_loans.sort(key=lambda loan: (loan.date, loan.application_id))
        return serialization.merge_logged_loans(
            serialization.deserialize_loans(content, spec, for_training=False), logged_loans
        )
    loans = serialization.deserialize_loans(content, spec)
    loans.notes.insert(0, "No logged loan has a mature outcome yet, so only the stored loans were used.")
    return loans


def _iter_rejected_rows(
    context: Context, product: str, until: date | None
) -> Iterator[list[decisions.DecisionInputRow]]:
    """Yield pages of applications whose latest final decision is a rejection and that have no loan."""
    query = DecisionFilters(product=product, test=False, until=until).to_query()
    seen_ids: set[str] = set()
    for page in decisions.iter_decisions(context.database, decisions.DecisionInputRow, query):
        latest_rows = {
            row.application_id: row for row in reversed(page) if row.application_id not in seen_ids
        }
        seen_ids.update(latest_rows)
        with context.database.read() as connection:
            reviews = decisions.list_reviews(connection, [row.id for row in latest_rows.values()])
            booked_ids = {
                row.application_id
                for row in outcomes.list_outcomes(connection, product, latest_rows)
                if row.status != NOT_TAKEN_UP
            }
        review_decisions = {review.decision_id: review.decision for review in reviews}
        yield [
            row
            for row in latest_rows.values()
            if review_decisions.get(row.id, row.decision) == "reject" and row.application_id not in booked_ids
        ]


def load_logged_rejects(context: Context, product: str, schema: Schema) -> FloatArray:
    """Load logged rejections up to the date of the latest mature loan, so that both cover the same period."""
    with context.database.read() as connection:
        product_row = registry.find_product(connection, product)
        until = outcomes.find_last_mature_day(connection, product, get_current_time().date())
    normaliser = Normaliser(schema, other_names=product_row.field_names if product_row else ())
    chunks = [np.empty((0, len(schema.fields)))]
    reader = LoggedApplicationReader(context, product)
    for rows in _iter_rejected_rows(context, product, until):
        applications = [reader.read(row.application, row.policy_version) for row in rows]
        normalised = normaliser.normalise(
            applications, [row.decided_at.astimezone(UTC).toordinal() for row in rows]
        )
        chunks.append(normalised.values[normalised.is_valid, : len(schema.fields)])
    values = np.concatenate(chunks)
    if not len(values):
        raise InvalidInput("No logged rejection can be used for reject inference.", code="too_little_data")
    return values
