import hashlib
import io
import json
import pickle
import stat
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest

from app.artifacts.format import Artifact, dump_artifact, load_artifact
from app.errors import Conflict, InvalidInput, LendscoreError
from app.estimators.families import FAMILIES
from app.services.evaluation.gates import assess_candidate
from app.services.evaluation.policy_changes import set_policy
from app.services.evaluation.promotion import promote_version
from app.services.portability.exporting import export_model
from app.services.portability.importing import import_model
from app.services.portability.schemas import ExportOptions
from app.services.privacy.data_requests import erase_records, purge_records
from app.services.privacy.schemas import DataSubject, PrivacyRequestOptions
from app.services.registry.loading import load_decision_engine
from app.services.registry.policies import get_policy
from app.services.registry.versions import list_models
from app.services.training.pipeline import train_product
from app.services.training.schemas import TrainingOrder
from app.simulation.portfolio import SPEC, loans_csv
from tests.support.fixtures import PRODUCT, VERSIONS, train_on_csv

POLICY = """
[cutoff]
score = 545
[review]
below = 8
[[rules]]
code = "large_loan"
action = "refer"
reason = "The amount is large"
when = "loan_amount > 20000"
"""


def export_bundle(deployment, version=None, product=PRODUCT):
    return export_model(
        deployment.context, product, version, ExportOptions(include_rows=True), "test"
    ).content


def read_members(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_members(members, compression=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def replace_member(content, name, member_content):
    """Replace member `name` of a bundle, and update its checksum."""
    members = read_members(content) | {name: member_content}
    manifest = json.loads(members["manifest.json"])
    manifest["sha256"][name] = hashlib.sha256(member_content).hexdigest()
    return write_members(members | {"manifest.json": json.dumps(manifest)})


def update_json_member(content, name, **changes):
    return replace_member(
        content, name, json.dumps(json.loads(read_members(content)[name]) | changes).encode()
    )


@pytest.fixture(scope="module")
def source(create_deployment):
    """An SQLite installation with a version of every family, and a policy of its own."""
    with create_deployment("sqlite") as deployment:
        families = tuple(FAMILIES.keys() - {"logit", "lvq"})
        train_on_csv(
            deployment, loans_csv(600, seed=2), spec=SPEC, families=families, settings=("svm.kernel=rbf",)
        )
        set_policy(deployment.context, PRODUCT, POLICY, "test")
        yield deployment


@pytest.fixture(scope="module")
def bundle(source):
    return export_bundle(source)


@pytest.fixture(scope="module")
def empty_deployment(create_deployment):
    with create_deployment("sqlite", trained=False) as deployment:
        yield deployment


def decide_applications(engine, applications):
    batch = engine.decide(engine.normaliser.normalise(applications).values, None)
    reasons = [[engine.reasons[index] for index in row if index >= 0] for row in batch.reasons.tolist()]
    return batch.decision.tolist(), batch.score.tolist(), batch.pd.tolist(), reasons


def test_each_family_decides_identically_on_postgresql(source, create_deployment, applicants):
    models = list_models(source.context, PRODUCT)["models"]
    assert {model["family"] for model in models} == FAMILIES.keys()
    with create_deployment("postgresql", trained=False) as target:
        for model in models:
            family, product = model["family"], f"product-{model['version']}"
            result = import_model(target.context, product, export_bundle(source, model["version"]), "test")
            assert (result["version"], result["family"], result["policy"]) == (1, family, "adopted")
            (imported,) = list_models(target.context, product)["models"]
            assert (imported["status"], imported["sha256"]) == ("candidate", model["sha256"])
            assert imported["imported_from"] == f"version {model['version']} of '{PRODUCT}'"
            promote_version(target.context, product, 1, "test", "moved")
            expected = decide_applications(
                load_decision_engine(source.context, PRODUCT, model["version"]), applicants
            )
            assert len(set(expected[0])) == 3
            assert decide_applications(load_decision_engine(target.context, product), applicants) == expected


def test_import_keeps_live_model_and_policy(sqlite_deployment, bundle):
    context = sqlite_deployment.context
    live_policy = get_policy(context, PRODUCT)
    result = import_model(context, PRODUCT, bundle, "test")
    assert (result["version"], result["policy"]) == (4, "different")
    assert "differs from the live policy" in result["notes"][0]
    assert (list_models(context, PRODUCT)["live"], get_policy(context, PRODUCT)) == (1, live_policy)
    assessment = result["assessment"]
    assert (assessment["passed"], assessment["comparison"]["basis"]) == (True, "own_figures")
    assert any("calibration and its labels were not checked" in text for text in assessment["warnings"])

    assert not promote_version(context, PRODUCT, 4, "test")["forced"]
    assert assess_candidate(context, PRODUCT, VERSIONS["svm"])["comparison"]["loans"] == 0
    assert train_on_csv(sqlite_deployment, loans_csv(600, seed=3))["assessment"]["live"] == 4
    with pytest.raises(InvalidInput, match="loans"):
        train_product(context, TrainingOrder(product=PRODUCT, families=("logit",)), None, None, "test")


def test_worse_imported_model_fails_gate(sqlite_deployment, bundle):
    metrics = json.loads(read_members(bundle)["run.json"])["metrics"]
    metrics |= {"auc": metrics["auc"] - 0.15, "auc_low": metrics["auc_low"] - 0.15}
    content = update_json_member(bundle, "run.json", metrics=metrics)
    assessment = import_model(sqlite_deployment.context, PRODUCT, content, "test")["assessment"]
    assert "worse_than_live" in [refusal["code"] for refusal in assessment["refusals"]]


def test_imported_policy_keeps_first_trained_model_from_going_live(create_deployment, bundle):
    with create_deployment("sqlite", trained=False) as target:
        import_model(target.context, PRODUCT, bundle, "test")
        assert train_on_csv(target, loans_csv(600, seed=3), spec=SPEC)["live"] is None
        options = PrivacyRequestOptions(actor="test", reason="test", override_retention=True)
        erase_records(target.context, DataSubject(borrower_id="absent"), options)
        purge_records(target.context, 0, options)
        assert read_members(export_bundle(target, 1))["model.joblib"] == read_members(bundle)["model.joblib"]


def test_bundle_has_no_training_row_and_is_reproducible(source, bundle):
    members = read_members(bundle)
    assert members["policy.toml"].decode() == POLICY
    loan_ids = [line.partition(b",")[0] for line in loans_csv(3000, seed=1).splitlines()[1:50]]
    assert not any(loan_id in content for loan_id in loan_ids for content in members.values())
    assert export_bundle(source) == bundle


def test_model_holding_rows_needs_option(source):
    version = next(model for model in list_models(source.context, PRODUCT)["models"] if model["holds_rows"])[
        "version"
    ]
    with pytest.raises(Conflict, match=r"holds rows of its training data.*--include-rows"):
        export_model(source.context, PRODUCT, version, ExportOptions(), "test")


class FileCreator:
    """Unpickling it without restrictions creates `path`."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def replace_model(bundle, **changes):
    artifact = load_artifact(read_members(bundle)["model.joblib"])
    content = dump_artifact(Artifact(replace(artifact.model, **changes), artifact.baseline))
    return replace_member(bundle, "model.joblib", content)


def build_expanding_pickle():
    nested = []
    for _ in range(80):
        nested = [nested, nested]
    return pickle.dumps({"format": 2, "model": nested, "baseline": nested})


INVALID_BUNDLES = {
    "neither a bundle nor a points card": lambda bundle: b"loan_id,bad\n1,0\n",
    "has no manifest.json": lambda bundle: write_members({"sheet.xml": "<a/>"}),
    "another program's": lambda bundle: write_members({"manifest.json": '{"name": "extension"}'}),
    "truncated or corrupt": lambda bundle: bundle[:-200],
    "model.joblib cannot be unpacked": lambda bundle: bundle[:900] + bytes(8) + bundle[908:],
    "policy.toml does not match": lambda bundle: write_members(read_members(bundle) | {"policy.toml": ""}),
    "members must be exactly": lambda bundle: write_members(read_members(bundle) | {"../extra": ""}),
    "compression method": lambda bundle: write_members(read_members(bundle), zipfile.ZIP_BZIP2),
    "run.json unpacks to 8,000,000 bytes": lambda bundle: replace_member(
        bundle, "run.json", bytes(8_000_000)
    ),
    "bundle has format 2.*Upgrade": lambda bundle: write_members(
        {"manifest.json": '{"kind": "lendscore-bundle", "format": 2, "sha256": []}'}
    ),
    "policy has format 9.*Upgrade": lambda bundle: update_json_member(bundle, "run.json", policy_format=9),
    "model file has format 9.*Upgrade": lambda bundle: replace_member(
        bundle, "model.joblib", pickle.dumps({"format": 9})
    ),
    "model cannot be loaded": lambda bundle: replace_member(bundle, "model.joblib", build_expanding_pickle()),
    "unknown family": lambda bundle: replace_model(bundle, family="../logit"),
    "cannot score": lambda bundle: replace_model(bundle, slope="1"),
    "metrics.auc": lambda bundle: update_json_member(bundle, "run.json", metrics={"auc": float("nan")}),
    "spec.json is invalid.*colour": lambda bundle: update_json_member(bundle, "spec.json", colour="red"),
    "policy.toml is invalid": lambda bundle: replace_member(bundle, "policy.toml", b"[cutof]"),
}


@pytest.mark.parametrize("expected_cause", INVALID_BUNDLES)
def test_invalid_bundle_is_refused_with_cause(empty_deployment, bundle, expected_cause):
    with pytest.raises(LendscoreError, match=expected_cause):
        import_model(empty_deployment.context, PRODUCT, INVALID_BUNDLES[expected_cause](bundle), "test")
    assert empty_deployment.count_rows("products") == empty_deployment.count_rows("files") == 0


def test_bundle_runs_no_code(empty_deployment, bundle, tmp_path):
    content = replace_member(bundle, "model.joblib", pickle.dumps(FileCreator(tmp_path / "created")))
    with pytest.raises(InvalidInput, match="model cannot be loaded"):
        import_model(empty_deployment.context, PRODUCT, content, "test")
    assert not (tmp_path / "created").exists()


def test_commands_move_a_model(source, create_deployment, tmp_path):
    path = tmp_path / "model.zip"
    exported = source.run_cli_json(
        "models", "export", "--product", PRODUCT, "--format", "bundle", "--out", path
    )
    assert (exported["version"], exported["sha256"]) == (1, hashlib.sha256(path.read_bytes()).hexdigest())
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    with create_deployment("sqlite", trained=False) as target:
        completed = target.run_cli("models", "import", path, "--product", "moved")
    assert "version 1 of 'moved'" in completed.stdout
    assert "took the bundle's policy" in completed.stderr
