"""Listing, comparing and restoring policy versions, and rechecking the live policy against another model."""

import pytest

from app.errors import Conflict
from app.services.evaluation.policy_changes import set_policy
from app.services.evaluation.promotion import promote_version, roll_back_version
from app.simulation.portfolio import SPEC, loans_csv
from benchmarks.log_seeding import seed_decisions
from tests.support.fixtures import PRODUCT, train_on_csv

PATH = f"/admin/products/{PRODUCT}"
FIRST, SECOND = "cutoff.score = 530\n", "cutoff.score = 540\n"


def test_rollback_makes_new_version_and_honours_if_match(deployment):
    admin = deployment.start_server("--no-worker").get_client()
    stale = {"If-Match": admin.get(f"{PATH}/policy").headers["ETag"]}
    etag = admin.put(f"{PATH}/policy", content=FIRST, headers=stale).headers["ETag"]
    for response in (
        admin.put(f"{PATH}/policy", content=SECOND, headers=stale),
        admin.post(f"{PATH}/policy/rollback", json={"version": 1}, headers=stale),
    ):
        assert (response.status_code, response.json()["code"]) == (412, "policy_version_conflict")
    admin.put(f"{PATH}/policy", content=SECOND, headers={"If-Match": f'"0", W/{etag}'}).raise_for_status()

    restored = admin.post(f"{PATH}/policy/rollback", json={"version": 2}, headers={"If-Match": "*"}).json()
    assert (restored["version"], restored["toml"], restored["cutoff"]) == (4, FIRST, 530)
    entry = admin.get("/admin/audit").json()["entries"][0]
    assert (entry["action"], entry["detail"]["restored"]) == ("policy.rollback", 2)
    history = admin.get(f"{PATH}/policies").json()["policies"]
    assert [(row["version"], row["live"]) for row in history] == [
        (4, True),
        (3, False),
        (2, False),
        (1, False),
    ]
    diff = admin.get(f"{PATH}/policy/diff", params={"base": 3}).json()["diff"]
    assert diff[1:] == ["-cutoff.score = 540", "+cutoff.score = 530"]
    assert admin.post(f"{PATH}/policy/rollback", json={"version": 9}).status_code == 404


def test_cli_rollback_goes_through_the_gate(sqlite_deployment):
    for toml in ("cutoff.score = 900\n", FIRST):
        set_policy(sqlite_deployment.context, PRODUCT, toml, "test")
    seed_decisions(sqlite_deployment.context, PRODUCT, 100, days=0)
    with pytest.raises(Conflict, match="approval rate"):
        set_policy(sqlite_deployment.context, PRODUCT, "cutoff.score = 900\n", "test", restored_version=2)
    options = "--product", PRODUCT
    sqlite_deployment.run_cli("policy", "rollback", *options, "--version", 2, "--force", "--reason", "Paused")
    assert sqlite_deployment.run_cli("policy", "history", *options).stdout.count("live") == 1
    assert "+cutoff.score = 900" in sqlite_deployment.run_cli("policy", "diff", *options, "--base", 3).stdout


@pytest.mark.parametrize(
    ("replacement", "when", "expected_error"),
    [
        ((b",rented,", b",leased,"), "housing = 'rented'", "not a level"),
        ((b",dependents,", b",score,"), "score < 500", "ambiguous"),
    ],
)
def test_promotion_and_rollback_recheck_the_policy(sqlite_deployment, replacement, when, expected_error):
    context, loans = sqlite_deployment.context, loans_csv(600, seed=1).replace(*replacement)
    spec = SPEC.replace("fields.dependents", "fields.score") if b"score" in replacement[1] else SPEC
    version = train_on_csv(sqlite_deployment, loans, spec=spec)["champion"]
    promote_version(context, PRODUCT, version, "test", "Forced")
    promote_version(context, PRODUCT, 1, "test", "Forced")
    rule = f'[[rules]]\ncode = "rule"\naction = "refer"\nreason = "Reason"\nwhen = "{when}"'
    set_policy(context, PRODUCT, rule, "test")
    with pytest.raises(Conflict, match=expected_error):
        promote_version(context, PRODUCT, version, "test", "Forced")
    with pytest.raises(Conflict, match=expected_error):
        roll_back_version(context, PRODUCT, version, "test")
