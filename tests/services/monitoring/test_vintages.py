import random
from datetime import date, timedelta

import pytest

from app.clock import get_current_time
from app.policy.arrears_history import count_whole_months, summarise_arrears
from app.services.monitoring.alert_events import record_alert_events
from app.services.monitoring.vintages import build_vintage_report
from app.services.outcomes.recording import record_outcomes
from app.services.outcomes.schemas import Outcome
from benchmarks.log_seeding import seed_decisions
from tests.console.client import ConsoleClient
from tests.support.arrears import generate_monthly_outcomes, get_month_end
from tests.support.fixtures import DATABASES, PRODUCT

# Every report is dated at a month's end, so its months on book are the difference of the calendar months.
VINTAGE_SQL = """
    WITH loans AS (
        SELECT f.application_id, substr(CAST(f.decided_at AS text), 1, 7) AS cohort,
            max(r.month) AS last_month, max(r.is_final) AS is_final,
            min(CASE WHEN r.days_past_due >= :threshold THEN r.month END) AS first_month
        FROM decisions_flat AS f JOIN sent_reports AS r ON r.application_id = f.application_id
        WHERE f.superseded_by IS NULL GROUP BY 1, 2
    )
    SELECT cohort, count(*), count(CASE WHEN first_month <= :month THEN 1 END),
        count(CASE WHEN last_month >= :month OR first_month <= :month OR is_final = 1 THEN 1 END)
    FROM loans GROUP BY cohort
"""


@pytest.fixture(scope="module", params=DATABASES)
def portfolio(request, create_deployment):
    """Seed eight months of loans. Those decided four months ago fall into arrears far more often."""
    today, rng = get_current_time().date(), random.Random(0)
    with create_deployment(request.param) as deployment:
        for age in range(1, 9):
            until = get_current_time() - (today - get_month_end(today, -age)) - timedelta(days=1)
            seed_decisions(deployment.context, PRODUCT, 60, days=2, until=until, seed=age, prefix=f"M{age}")
        deployment.worst_cohort = f"{get_month_end(today, -4):%Y-%m}"
        outcomes, closed_ids, sent_rows = [], [], []
        for application_id, decided_at in deployment.execute_sql(
            "SELECT application_id, CAST(decided_at AS text) FROM decisions ORDER BY application_id"
        ):
            day = date.fromisoformat(decided_at[:10])
            hazard = 0.3 if decided_at.startswith(deployment.worst_cohort) else 0.04
            reports = list(generate_monthly_outcomes(application_id, day, today, rng, hazard))
            if rng.random() < 0.1:
                reports = reports[:2]
                closed_ids.append(application_id)
                sent_rows.append(f"('{application_id}', NULL, NULL, 1)")
            outcomes += reports
            sent_rows += [
                f"('{application_id}', {(report.as_of.month - day.month) % 12}, {report.days_past_due}, 0)"
                for report in reports
            ]
        record_outcomes(deployment.context, PRODUCT, outcomes, "test")
        closures = [Outcome(application_id=application_id, bad=False) for application_id in closed_ids]
        record_outcomes(deployment.context, PRODUCT, closures, "test")
        deployment.execute_sql(
            "CREATE TABLE sent_reports (application_id text, month integer, days_past_due integer, is_final integer)"
        )
        deployment.execute_sql(f"INSERT INTO sent_reports VALUES {', '.join(sent_rows)}")
        yield deployment


def test_vintages_equal_independent_sql(portfolio):
    cohorts = build_vintage_report(portfolio.context, PRODUCT)["cohorts"]
    assert [len(cohort["points"]) for cohort in cohorts][:7] in ([*range(7, 0, -1)], [*range(8, 1, -1)])
    for threshold, rate_key, count_key in ((30, "ever_30", "observed"), (91, "ever_90", "observed_90")):
        for month in range(1, 8):
            expected = {
                row[0]: row[1:]
                for row in portfolio.execute_sql(VINTAGE_SQL, threshold=threshold, month=month)
            }
            for cohort in cohorts:
                for point in cohort["points"][month - 1 : month]:
                    loan_count, event_count, observed_count = expected[cohort["month"]]
                    assert (cohort["loans"], point["months_on_book"]) == (loan_count, month)
                    assert (point[count_key], point[rate_key]) == (
                        observed_count,
                        event_count / observed_count,
                    )
    points = [(point, cohort["loans"]) for cohort in cohorts for point in cohort["points"]]
    assert any(point["ever_90"] and point["observed"] < loan_count for point, loan_count in points)


def test_alert_is_one_event_per_episode(portfolio):
    def list_alert_events():
        record_alert_events(portfolio.context)
        query = "SELECT CAST(data AS text) FROM events WHERE deduplication_key LIKE 'vintage%'"
        return [row[0] for row in portfolio.execute_sql(query)]

    (event,) = list_alert_events()
    assert portfolio.worst_cohort in event and "#vintages" in event
    assert list_alert_events() == [event]
    portfolio.execute_sql("UPDATE alert_episodes SET first_day = first_day - 30, last_day = last_day - 8")
    portfolio.execute_sql(
        "UPDATE events SET deduplication_key = deduplication_key || '0' WHERE type = 'alert.raised'"
    )
    portfolio.execute_sql("UPDATE outcomes SET month_30 = month_30 + 100")
    portfolio.execute_sql("UPDATE outcome_revisions SET revision = revision + 1")
    assert list_alert_events() == [event]
    assert portfolio.execute_sql("SELECT alert FROM alert_episodes WHERE alert LIKE 'vintage%'") == []
    portfolio.execute_sql("UPDATE outcomes SET month_30 = month_30 - 100")
    portfolio.execute_sql("UPDATE outcome_revisions SET revision = revision + 1")
    assert list_alert_events() == [event, event]


@pytest.mark.parametrize("portfolio", ["sqlite"], indirect=True)
def test_api_cli_and_console_show_alerted_cohort(portfolio):
    with portfolio.run_server("--no-worker") as server, ConsoleClient(server) as console:
        report = server.get_client("analyst").get(f"/products/{PRODUCT}/vintages").json()
        assert server.get_client().get("/products/absent/vintages").json()["code"] == "unknown_product"
        (alert,) = report["alerts"]
        console.sign_in(portfolio.keys["analyst"])
        page = console.open_page(alert["evidence"])
    assert alert["cohort"] == portfolio.worst_cohort
    assert alert["evidence"].partition("#")[2] in [section.get("id") for section in page.find_all("section")]
    assert f"{portfolio.worst_cohort} (alert)" in page.text
    output = portfolio.run_cli("vintages", "--product", PRODUCT).stdout
    assert alert["text"] in output and "Ever over 90 days" in output


@pytest.mark.parametrize(
    ("start", "end", "expected"),
    [
        ("2026-01-15", "2026-02-14", 0),
        ("2026-01-15", "2026-02-15", 1),
        ("2026-01-31", "2026-02-28", 1),
        ("2026-01-15", "2026-01-14", 0),
    ],
)
def test_months_on_book_are_whole_months(start, end, expected):
    assert (
        count_whole_months(date.fromisoformat(start).toordinal(), date.fromisoformat(end).toordinal())
        == expected
    )


@pytest.mark.parametrize(
    ("reports", "is_bad", "expected"),
    [
        ([(None, 45, 70), (None, 0, 70)], False, (None, None, 0b100, False)),  # the same date corrects
        ([(None, 45, 70), ("good", None, None)], False, (2, None, 0b100, True)),
        ([(None, 90, 100), (None, 91, 130)], True, (3, 4, 0b11000, False)),
        ([(None, 0, 40), ("bad", None, None)], True, (6, 6, 0b10, True)),
        ([("bad", None, 100), ("good", None, 130)], False, (None, None, 0b11000, False)),
    ],
)
def test_history_determines_first_arrears(reports, is_bad, expected):
    decided_on = date(2026, 1, 1).toordinal()
    history = [
        (status, days_past_due, decided_on + age if age else 0, "test", "2026-07-10T00:00:00Z")
        for status, days_past_due, age in reports
    ]
    assert summarise_arrears(history, decided_on, is_bad) == expected
