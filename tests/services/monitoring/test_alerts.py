import numpy as np
import pytest

from app.services.registry.loading import load_decision_engine
from app.simulation.portfolio import generate_applications
from app.statistics.vintages import NEVER
from app.storage.loan_arrays import OutcomeArrays
from app.storage.outcomes import RISK_UNITS
from tests.support.fixtures import PRODUCT
from tests.support.monitoring_periods import SimulatedPopulation


@pytest.fixture(scope="module")
def population(create_deployment):
    with create_deployment() as deployment:
        engine = load_decision_engine(deployment.context, PRODUCT)
    return SimulatedPopulation(engine, *generate_applications(20_000, seed=2))


def convert_to_risk(pd):
    return round(np.log(pd / (1 - pd)) * RISK_UNITS)


def list_alert_kinds(population, loans):
    return [alert["kind"] for alert in population.compute_metrics(loans).alerts]


def test_calm_periods_with_overrides_rarely_alert(population):
    assert sum(bool(population.sample_calm_alert_kinds(300)) for _ in range(60)) <= 3


def test_doubled_early_arrears_alert_by_month_four(population):
    assert sum(population.is_doubling_detected(6) for _ in range(50)) >= 45


@pytest.mark.parametrize("label", [0, 1])
def test_one_risky_override_does_not_move_expected_auc(population, label):
    loans = population.sample_loans(np.full(2338, 12), override_share=0)
    before = population.compute_metrics(loans).performance["by_version"][0]["training_auc"]
    loans.risk[0], loans.label[0] = convert_to_risk(0.77), label
    metrics = population.compute_metrics(loans)
    assert metrics.performance["by_version"][0]["training_auc"] == pytest.approx(before, abs=0.003)
    assert metrics.alerts == []


def test_24_bad_of_132_against_predicted_7_5_percent_alerts(population):
    loans = population.sample_loans(np.full(132, 12))
    loans.risk[:] = [convert_to_risk(pd) for pd in np.linspace(0.03, 0.12, 132)]
    loans.label[:] = np.arange(132) % 11 >= 9
    assert loans.label.sum() == 24
    assert "calibration" in list_alert_kinds(population, loans)


def test_file_of_only_delinquent_loans_raises_no_alert(population):
    loans = population.sample_loans(np.repeat(np.arange(3, 9), 1000))
    is_unreported = (loans.day == loans.day.max()) & (loans.month_30 == NEVER)
    loans.reported_months[is_unreported] = 0b10
    point = population.compute_metrics(loans).cohorts[-1]["points"][-1]
    assert (point["ever_30"], point["sparse"]) == (1, True)
    assert list_alert_kinds(population, loans) == []


def test_cohorts_before_first_monthly_file_are_no_reference(population):
    earlier, recent = (population.sample_loans(np.full(3000, age)) for age in (9, 4))
    earlier.reported_months[:] = 1 << 9
    earlier.month_30[earlier.month_30 != NEVER] = 9
    assert (
        list_alert_kinds(
            population, OutcomeArrays._make(map(np.concatenate, zip(earlier, recent, strict=True)))
        )
        == []
    )
