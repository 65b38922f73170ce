"""Proposing, approving and closing changes."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from threading import Barrier

import pytest

from app.clock import get_current_time
from app.errors import Conflict
from app.services.approvals import records
from app.services.approvals.kinds import KeyChange, PolicyChange, PromotionChange, RequirementChange
from app.services.approvals.proposals import approve_change, submit_change
from app.services.audit import AuditFilters, list_audit_entries
from app.services.auth.api_keys import revoke_key
from app.services.evaluation.promotion import roll_back_version
from app.services.registry.policies import get_policy
from app.storage import registry
from tests.support.approvals import build_admin
from tests.support.fixtures import PRODUCT

PATH = f"/admin/products/{PRODUCT}"
SECOND = build_admin("second")
POLICY = PolicyChange(product=PRODUCT, toml="cutoff.score = 530\n")
PROMOTION = PromotionChange(product=PRODUCT, version=2, force_reason="Trial")


def propose_change(context, change, actor="admin"):
    return submit_change(context, change, actor).change_id


def test_changes_wait_for_second_admin_over_http(deployment, context):
    server = deployment.start_server("--no-worker")
    admin, second = server.get_client(), server.get_client("second")

    def get_live_versions():
        (product,) = admin.get("/products").json()["products"]
        return product["model"]["version"], product["policy_version"]

    def approve_pending(response):
        live_versions, path = get_live_versions(), response.headers["Location"]
        assert (response.status_code, list(response.json())) == (202, ["change_id"])
        refusal = admin.post(f"{path}/approve")
        assert (refusal.status_code, refusal.json()["code"]) == (403, "own_change")
        assert get_live_versions() == live_versions
        (change,) = second.get("/admin/changes?pending=true").json()["changes"]
        assert second.post(f"{path}/approve", json={"note": "Checked"}).json()["status"] == "approved"
        assert second.post(f"{path}/approve").json()["code"] == "change_closed"
        return change

    change = approve_pending(admin.put(f"{PATH}/policy", content=POLICY.toml))
    assert ("+cutoff.score = 530" in change["diff"], change["backtest"]["applications"]) == (True, 20)
    assert {id for group in change["backtest"]["groups"] for id in group["examples"]} == set()
    assert get_live_versions() == (1, 2)
    entries = admin.get("/admin/audit?limit=3").json()["entries"]
    assert [(entry["action"], entry["actor"]) for entry in reversed(entries)] == [
        ("change.propose", "admin"),
        ("change.approve", "second"),
        ("policy.set", "admin"),
    ]
    approve_pending(admin.post(f"{PATH}/policy/rollback", json={"version": 1}))
    assert admin.post(f"{PATH}/models/2/promote").json()["code"] == "promotion_refused"
    change = approve_pending(admin.post(f"{PATH}/models/2/promote", json={"force": True, "reason": "Trial"}))
    assert (change["assessment"]["passed"], change["force_reason"]) == (False, "Trial")
    assert get_live_versions() == (2, 3)

    assert admin.post(f"{PATH}/rollback", json={"version": 3}).json()["code"] == "nothing_to_roll_back"
    assert admin.post(f"{PATH}/rollback").json()["live"] == 1
    assert admin.get("/admin/audit").json()["entries"][0]["action"] == "model.rollback"
    assert admin.post(f"{PATH}/rollback", json={"version": 2}).json()["code"] == "nothing_to_roll_back"

    for client, verb, expected_status in ((second, "reject", "rejected"), (admin, "withdraw", "withdrawn")):
        path = admin.put(f"{PATH}/policy", content=POLICY.toml).headers["Location"]
        assert admin.put(f"{PATH}/policy", content=POLICY.toml).headers["Location"] == path
        assert second.post(f"{path}/withdraw").json()["code"] == "not_author"
        assert client.post(f"{path}/{verb}").json()["status"] == expected_status
        assert admin.get("/admin/audit").json()["entries"][0]["action"] == f"change.{verb}"
        assert second.post(f"{path}/approve").json()["code"] == "change_closed"
    assert admin.put(f"{PATH}/policy", content="cutoff = ").status_code == 422
    assert admin.get(f"/admin/changes/{2**70}").status_code == 404
    assert admin.get("/admin/changes?limit=2&cursor=5").json()["next_cursor"] == 3

    approve_pending(admin.put(f"{PATH}/approvals", json={"required": False}))
    assert admin.put(f"{PATH}/policy", content=POLICY.toml).json()["version"] == 4


def test_concurrent_approvals_apply_once(context):
    def try_approval(change_id):
        barrier.wait()
        try:
            return approve_change(context, change_id, SECOND)["status"]
        except Conflict as error:
            return error.code

    barrier = Barrier(3)
    with ThreadPoolExecutor(3) as pool:
        rival_ids = [
            propose_change(context, PolicyChange(product=PRODUCT, toml=f"cutoff.score = {score}"))
            for score in (520, 521, 522)
        ]
        assert sorted(pool.map(try_approval, rival_ids)) == ["approved", "stale_change", "stale_change"]
        for change, action, expected_count in (
            (POLICY, "policy.set", 3),
            (PROMOTION, "model.promote", 2),
            (KeyChange(name="admin"), "key.rotate", 1),
            (RequirementChange(product=PRODUCT, required=False), "approvals.disable", 1),
        ):
            results = pool.map(try_approval, [propose_change(context, change, "cli:test")] * 3)
            assert sorted(results) == ["approved", "change_closed", "change_closed"]
            assert len(list_audit_entries(context, AuditFilters(action=action))["entries"]) == expected_count


def test_failed_application_rolls_back_approval(context, monkeypatch):
    def fail_insert(*_):
        raise OSError("disk full")

    change_id = propose_change(context, POLICY)
    monkeypatch.setattr(registry, "add_policy", fail_insert)
    with pytest.raises(OSError, match="disk full"):
        approve_change(context, change_id, SECOND)
    assert records.get_change(context, change_id)["status"] == "pending"
    assert list_audit_entries(context, AuditFilters(action="change.approve"))["entries"] == []


@pytest.mark.parametrize("cause", ["live model", "7 days", "revoked"])
def test_stale_change_is_refused(sqlite_context, monkeypatch, cause):
    context = sqlite_context
    if cause == "live model":
        approve_change(context, propose_change(context, PROMOTION), SECOND)
    change_id = propose_change(context, POLICY)
    assert records.get_approval_overview(context).pending_count == 1
    if cause == "live model":
        roll_back_version(context, PRODUCT, None, "admin")
    elif cause == "revoked":
        revoke_key(context, "admin", "second")
    else:
        monkeypatch.setattr(records, "get_current_time", lambda: get_current_time() + timedelta(days=7))
    with pytest.raises(Conflict, match=f"stale: .*{cause}"):
        approve_change(context, change_id, SECOND)
    assert (
        records.get_change(context, change_id)["status"],
        records.get_approval_overview(context).pending_count,
    ) == (
        "stale",
        0,
    )
    assert get_policy(context, PRODUCT)["version"] == 1


def test_cli_proposes_and_cannot_approve(sqlite_deployment, sqlite_context):
    options = "--product", PRODUCT
    for expected_id, arguments in enumerate(
        (
            ("models", "promote", *options, "--version", 2, "--force", "--reason", "Trial"),
            ("policy", "rollback", *options, "--version", 1),
            ("approvals", "require", *options, "--off"),
            ("keys", "create", "--role", "admin", "--name", "third"),
        ),
        start=1,
    ):
        assert sqlite_deployment.run_cli_json(*arguments) == {"change_id": expected_id}
    sqlite_deployment.run_cli("approvals", "approve", 1, expected_status=2)
    assert sqlite_deployment.run_cli("approvals", "list").stdout.count("pending") == 4
    approve_change(sqlite_context, 4, SECOND)
    assert sqlite_deployment.run_cli("approvals", "collect", 4).stdout.startswith("ls_")
