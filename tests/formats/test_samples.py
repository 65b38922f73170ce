"""Model files and databases of earlier releases must open, and give identical results."""

import json

import pytest

from app.artifacts.format import load_artifact
from app.estimators.families import FAMILIES
from app.policy.schemas import parse_policy
from app.scoring.decision_engine import DecisionEngine
from app.scoring.serialization import serialize_decisions
from app.services.decision_log.replay import replay_decision
from app.services.decision_log.schemas import DecisionFilters
from app.services.decision_log.search import search_decisions
from app.services.evaluation.gates import assess_candidate
from app.services.privacy.data_requests import erase_records
from app.services.privacy.schemas import DataSubject, PrivacyRequestOptions
from app.services.training.pipeline import train_product
from app.services.training.schemas import TrainingOrder
from tests.formats.write_samples import PRODUCT, SAMPLES_DIRECTORY, fetch_decision_log
from tests.support.deployment import Installation
from tests.support.fixtures import DATABASES

RELEASES = sorted(path.name for path in SAMPLES_DIRECTORY.iterdir())
POLICY_FORMATS = {"0.1.0": 1}  # by release


@pytest.fixture(
    scope="module",
    params=[(release, database) for release in RELEASES for database in DATABASES],
    ids="-".join,
)
def restored_sample(request, restore_database, read_sample):
    """A server on a sample database, and the decision log as the release showed it."""
    release, database = request.param
    with restore_database(release, database) as deployment:
        yield deployment.start_server("--no-worker"), json.loads(read_sample(release, f"{database}.json"))


def test_every_family_has_a_sample():
    assert {path.name.partition(".")[0] for path in SAMPLES_DIRECTORY.glob("*/*.joblib.gz")} == set(FAMILIES)


@pytest.mark.parametrize("release", RELEASES)
def test_released_model_files_give_released_results(release, read_sample):
    sample = json.loads((SAMPLES_DIRECTORY / release / "answers.json").read_text())
    policy = parse_policy("", POLICY_FORMATS[release])
    for family, expected in sample["answers"].items():
        artifact = load_artifact(read_sample(release, f"{family}.joblib"))
        engine = DecisionEngine(artifact.model, artifact.baseline, policy)
        values = engine.normaliser.normalise(sample["applications"]).values
        assert serialize_decisions(engine, engine.decide(values, None)) == expected, family


def test_released_decisions_replay_exactly(restored_sample):
    server, expected_log = restored_sample
    assert len(expected_log["decisions"]) == 360
    for expected in expected_log["decisions"]:
        replay = (
            server.get_client().post(f"/decisions/{expected['decision_id']}/replay").raise_for_status().json()
        )
        assert replay["matches"], replay
        assert replay["replayed"] == {key: expected[key] for key in replay["replayed"]}
        assert {"decision", "score", "pd", "cutoff", "reasons", "warnings"} <= set(replay["replayed"])


def test_released_reviews_outcomes_and_notices_are_unchanged(restored_sample):
    server, expected_log = restored_sample
    actual_log = fetch_decision_log(server)
    assert actual_log["notices"] == expected_log["notices"]
    for actual, expected in zip(actual_log["decisions"], expected_log["decisions"], strict=True):
        assert {key: actual[key] for key in expected} == expected
    assert all(any(row[key] for row in actual_log["decisions"]) for key in ("reviews", "outcome", "history"))


def test_released_database_keeps_training_data_usable(read_sample, tmp_path):
    (tmp_path / "lendscore.db").write_bytes(read_sample("0.1.0", "lendscore.db"))
    with Installation(tmp_path) as deployment:
        context = deployment.context
        decisions = search_decisions(context, DecisionFilters())["decisions"]
        assert [replay_decision(context, row["decision_id"])["matches"] for row in decisions] == [True] * 12
        assert (len(decisions[-1]["reviews"]), decisions[-1]["outcome"]["bad"]) == (1, True)

        subject = DataSubject(product=PRODUCT, application_ids=("L0000001",))
        assert (
            erase_records(context, subject, PrivacyRequestOptions("test", "A test.", True))["training_rows"]
            == 1
        )
        retrained = train_product(
            context, TrainingOrder(product=PRODUCT, families=("logit",)), None, None, "test"
        )
        assert (retrained["champion"], retrained["live"]) == (2, 1)
        assessment = assess_candidate(context, PRODUCT, retrained["champion"])
        assert assessment["comparison"]["live_auc"] > 0.5
        assert (assessment["passed"], assessment["refusals"]) == (True, [])
