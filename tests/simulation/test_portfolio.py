import csv
import hashlib
import io
import json

import numpy as np
import pytest

from app.errors import InvalidInput
from app.simulation.borrowers import compute_true_log_odds, draw_applicants
from app.simulation.portfolio import generate_applications, loans_csv
from app.statistics.ranking import compute_auc
from app.statistics.scale import compute_pd


def test_same_seed_gives_same_data():
    assert loans_csv(50, 1) == loans_csv(50, 1) != loans_csv(50, 2)
    assert generate_applications(50, 1) == generate_applications(50, 1) != generate_applications(50, 2)


def test_seeded_output_matches_release():
    applications = generate_applications(500, 2, {"age": 1}, downturn=True)
    assert hashlib.sha256(loans_csv(3000, 4)).hexdigest().startswith("f1f24fa89e65adc9")
    assert hashlib.sha256(repr(applications).encode()).hexdigest().startswith("9b644f12d0768d18")


def test_multi_batch_csv_has_unique_ids_and_sorted_dates():
    loans = list(csv.DictReader(io.StringIO(loans_csv(100_010, 0).decode())))
    dates = [loan["application_date"] for loan in loans]
    assert len({loan["loan_id"] for loan in loans}) == len(loans) == 100_010
    assert dates == sorted(dates)


def test_applications_are_json_with_csv_fields():
    applications, bad = generate_applications(300, 0)
    assert json.loads(json.dumps([applications, bad], allow_nan=False)) == [applications, bad]
    assert list(applications[0]) == loans_csv(1, 0).decode().splitlines()[0].split(",")[2:-1]
    assert len(applications[0]) == 19
    assert any(application["disposable_income"] is None for application in applications)


def test_thirty_percent_exceed_break_even_pd():
    pd = compute_pd(compute_true_log_odds(draw_applicants(20_000, np.random.default_rng(0))))
    assert (pd > 1 / 6).mean() == pytest.approx(0.3, abs=0.02)


def test_shift_moves_only_named_field():
    unshifted, shifted = (
        generate_applications(3000, 0)[0],
        generate_applications(3000, 0, {"loan_amount": 1})[0],
    )
    before, after = (
        [application.pop("loan_amount") for application in applications]
        for applications in (unshifted, shifted)
    )
    assert (np.mean(after) - np.mean(before)) / np.std(before) == pytest.approx(1, abs=0.1)
    assert unshifted == shifted
    with pytest.raises(InvalidInput, match="loan_amount"):
        generate_applications(1, 0, {"housing": 1})


def test_downturn_changes_ranking_not_applicants():
    assert generate_applications(20, 0)[0] == generate_applications(20, 0, downturn=True)[0]
    rng = np.random.default_rng(0)
    columns = draw_applicants(5000, rng)
    old_log_odds, new_log_odds = compute_true_log_odds(columns), compute_true_log_odds(columns, downturn=True)
    bad = rng.random(5000) < compute_pd(new_log_odds)
    assert compute_auc(bad, new_log_odds) > compute_auc(bad, old_log_odds) + 0.1
