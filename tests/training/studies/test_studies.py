import json
import subprocess

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression

from app.errors import InvalidInput
from app.intake.datasets.loans import read_loans
from app.schema.dataset import Dataset
from app.schema.fields import Field, Schema
from app.schema.spec import build_spec
from app.services.training.studies import run_study
from app.simulation.portfolio import SPEC, loans_csv
from app.training.options import TrainOptions, check_options
from app.training.studies.model_configs import CONFIGS_BY_PAPER, LINEAR_FAMILY, ModelConfig
from app.training.studies.sampling import draw_sample
from tests.support.deployment import LENDSCORE


@pytest.fixture(scope="module")
def loans():
    return read_loans(loans_csv(8000, 0), build_spec(SPEC, {}))


def run_small_study(loans, kind, families=(), settings=None, max_loans=900, balanced=False):
    return run_study(
        loans, kind, TrainOptions(families, 0, settings or {}), 3, max_loans, balanced, lambda *_: None
    )


def test_split_study_is_deterministic_and_consistent(loans):
    first, second = (run_small_study(loans, "families", ("lda", "logit"), balanced=True) for _ in range(2))
    assert [row | {"seconds": 0} for row in first.results] == [row | {"seconds": 0} for row in second.results]
    assert first.sample_description.startswith("900 of 8,000 loans, 50.0% bad")
    assert [row["model"] for row in first.results] == ["logit", "lda"]
    for row in first.results:
        assert row["development_error"] < row["error_mean"] < 0.4
        assert row["error_min"] < row["error_mean"]
        assert row["error_mean"] == pytest.approx(1 - (row["goods_right"] + row["bads_right"]) / 2)


def test_balanced_sample_is_balanced_under_weights():
    weighted = read_loans(loans_csv(1000, 0), build_spec(SPEC, {"bad_rate": 0.02})).dataset
    assert draw_sample(weighted, 200, True, 0).bad_rate == pytest.approx(0.5)


def test_paper_configs_are_valid():
    for config in (
        config
        for configs in CONFIGS_BY_PAPER.values()
        for config in configs
        if config.family != LINEAR_FAMILY
    ):
        options = TrainOptions((config.family,), 0, {config.family: config.settings})
        assert check_options(options)[config.family].model_dump().items() >= config.settings.items()


def test_linear_baseline_matches_least_squares():
    rng = np.random.default_rng(0)
    values = rng.integers(10, size=(500, 2)).astype(float)
    bad, weight = rng.random(500) < values[:, 0] / 12, rng.choice([0.5, 1.5], 500)
    schema = Schema(fields=(Field(name="a", type="number"), Field(name="b", type="number")), monotone="none")
    predict_pd = ModelConfig("", LINEAR_FAMILY, {"inputs": "unit"}).fit(
        Dataset(schema, values, bad, weight), 0
    )
    assert predict_pd(values) == pytest.approx(LinearRegression().fit(values, bad, weight).predict(values))


def test_size_study_marks_best_rank(loans):
    study = run_small_study(
        loans, "sizes", settings={"lvq": {"lvq1_steps": 30, "lvq21_steps": 10}}, max_loans=400
    )
    assert [row["prototypes"] for row in study.results] == list(range(5, 101, 5))
    assert [row for row in study.results if row["chosen"]] == [
        max(study.results, key=lambda row: row["rank"])
    ]
    assert study.view.render_html("loans.csv", study.sample_description).count("<svg") == 2


def test_hidden_outcomes_lower_auc_and_understate_reject_risk(loans):
    study = run_small_study(loans, "selection", max_loans=8000)
    row_by_method = {row["method"]: row for row in study.results if row["selection"] == "strong"}
    accepted_only, every_outcome = row_by_method["accepted only"], row_by_method["every outcome"]
    assert every_outcome["auc_gain"] == pytest.approx(every_outcome["auc"] - accepted_only["auc"])
    assert every_outcome["auc_gain"] > 0.02
    assert accepted_only["refused_predicted"] < every_outcome["refused_predicted"]
    assert every_outcome["refused_predicted"] == pytest.approx(every_outcome["refused_observed"], abs=0.03)
    assert row_by_method["bound and collapse"]["auc_gain"] != 0


def test_invalid_study_options_raise_error(loans):
    with pytest.raises(InvalidInput, match="at least 30 bad"):
        run_small_study(loans, "families", max_loans=60)
    with pytest.raises(InvalidInput, match="cannot be chosen"):
        run_small_study(loans, "qda", ("logit",))


def test_study_command_prints_results_and_writes_only_report(tmp_path):
    (tmp_path / "loans.csv").write_bytes(loans_csv(500, 0))
    command = [
        LENDSCORE,
        "study",
        "loans.csv",
        "--target",
        "bad",
        "--bad",
        "1",
        "--kind",
        "qda",
        "--repeats",
        "2",
    ]
    process = subprocess.run([*command, "--json"], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert [row["model"] for row in json.loads(process.stdout)["results"]] == ["qda", "svm, linear"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["loans.csv", "study-qda.html"]
    assert "svm, linear" in (tmp_path / "study-qda.html").read_text(encoding="utf-8")
    failed_process = subprocess.run(
        [*command, "--out", "loans.csv"], cwd=tmp_path, capture_output=True, text=True
    )
    assert (failed_process.returncode, (tmp_path / "loans.csv").read_bytes()) == (2, loans_csv(500, 0))
