"""Models of an earlier release can be moved and exported."""

import json
import sqlite3
from contextlib import closing

import pandas as pd
import pytest

from app.artifacts.format import load_artifact, load_untrusted_artifact
from app.estimators.families import FAMILIES
from app.exports.points_card import build_points_card
from app.exports.sql import render_card_sql
from app.policy.schemas import Policy
from app.scoring.decision_engine import DecisionEngine
from app.services.portability.exporting import export_model
from app.services.portability.importing import import_model
from app.services.portability.schemas import ExportOptions
from app.services.registry.versions import list_models
from tests.formats.write_samples import PRODUCT, SAMPLES_DIRECTORY

RELEASE = "0.1.0"


@pytest.mark.parametrize("family", FAMILIES)
def test_released_model_file_loads_as_untrusted(read_sample, family):
    artifact, model_format = load_untrusted_artifact(read_sample(RELEASE, f"{family}.joblib"))
    assert (artifact.model.family, model_format) == (family, 1)


def test_released_version_keeps_its_format_in_a_bundle(restore_database):
    with restore_database(RELEASE, "sqlite") as deployment:
        bundle = export_model(deployment.context, PRODUCT, None, ExportOptions(), "test").content
        import_model(deployment.context, "moved", bundle, "test")
        (model,) = list_models(deployment.context, "moved")["models"]
    assert (model["format"], model["predates_safe_defaults"]) == (1, True)


def test_released_card_as_sql_gives_its_scores(read_sample):
    artifact = load_artifact(read_sample(RELEASE, "logit.joblib"))
    applications = json.loads((SAMPLES_DIRECTORY / RELEASE / "answers.json").read_text())["applications"]
    engine = DecisionEngine(artifact.model, artifact.baseline, Policy())
    expected = engine.decide(engine.normaliser.normalise(applications).values, None)
    sql = render_card_sql(build_points_card("Card", artifact.model, artifact.baseline, Policy()), "sqlite")
    with closing(sqlite3.connect(":memory:")) as connection:
        pd.DataFrame(applications).to_sql("applications", connection)
        assert [row[-2] for row in connection.execute(sql)] == expected.score.tolist()
