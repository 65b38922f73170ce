import pytest

from app.services.monitoring.report import build_monitoring_report
from tests.formats.write_samples import PRODUCT
from tests.support.fixtures import DATABASES


@pytest.fixture(params=DATABASES)
def upgraded_deployment(request, restore_database):
    with restore_database("0.1.0", request.param) as deployment:
        yield deployment


def test_migration_summarises_stored_outcomes(upgraded_deployment):
    query = """
        SELECT o.decision, d.decision, o.bins, d.bins, o.bad, o.month_90, o.is_final, o.reported_months
        FROM outcomes AS o JOIN decisions AS d ON d.id = o.decision_id WHERE o.status <> 'not_taken_up'
    """
    rows = upgraded_deployment.execute_sql(query)
    assert any(row.bad for row in rows)
    for copied_decision, decision, hex_bins, bins, bad, month_90, is_final, reported_months in rows:
        assert (copied_decision, hex_bins) == (decision, bins.hex())
        assert (is_final or reported_months) and (month_90 is not None or not bad)
    report = build_monitoring_report(upgraded_deployment.context, PRODUCT)
    assert {row["training"] for field in report["field_bad_rates"] for row in field["bins"]} <= {None}
