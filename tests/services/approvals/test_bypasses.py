"""No single admin can change what is live, or obtain a second admin's credentials."""

import pytest

from app.errors import Conflict, NotAllowed, NotAuthenticated
from app.services.approval_gate import ApprovalRequired
from app.services.approvals import records
from app.services.approvals.kinds import DefaultProductChange, KeyChange, PolicyChange, PromotionChange
from app.services.approvals.proposals import approve_change, collect_key, submit_change
from app.services.approvals.requirement import set_requirement
from app.services.auth.api_keys import create_key, revoke_key, rotate_key
from app.services.auth.key_cache import ApiKeyCache
from app.services.auth.principal import Principal
from app.services.demo.provisioning import create_demo_keys
from app.services.evaluation.policy_changes import set_policy
from app.services.evaluation.promotion import promote_version
from app.services.portability.exporting import export_model
from app.services.portability.importing import import_model
from app.services.portability.schemas import ExportOptions
from app.services.registry.policies import get_policy
from app.services.registry.products import set_default_product
from app.services.registry.versions import list_models
from app.simulation.portfolio import SPEC, loans_csv
from tests.support.approvals import build_admin, require_approvals
from tests.support.fixtures import PRODUCT, train_on_csv

SECOND = build_admin("second")
POLICY = PolicyChange(product=PRODUCT, toml="cutoff.score = 530\n")


def get_key_name(context, key):
    return ApiKeyCache(context).authenticate(key.encode(), "127.0.0.1").name


def test_services_refuse_without_approval(sqlite_context):
    for function, *arguments in (
        (promote_version, PRODUCT, 2, "admin", "Forced"),
        (set_policy, PRODUCT, POLICY.toml, "admin", None, "Forced"),
        (set_requirement, PRODUCT, False, "admin"),
        (create_key, "third", "admin", "admin"),
        (rotate_key, "second", "admin"),
        (rotate_key, "second", "cli:test"),
    ):
        with pytest.raises(ApprovalRequired):
            function(sqlite_context, *arguments)
    assert list(create_demo_keys(sqlite_context, "cli:test")) == ["scorer"]
    for change in (KeyChange(name="new", role="officer"), KeyChange(name="scorer"), KeyChange(name="admin")):
        assert get_key_name(sqlite_context, submit_change(sqlite_context, change, "admin")) == change.name


def test_training_import_and_default_change_nothing_live(sqlite_deployment, tmp_path):
    context, bundle_path = sqlite_deployment.context, tmp_path / "bundle"
    bundle_path.write_bytes(export_model(context, PRODUCT, 1, ExportOptions(), "admin").content)
    import_model(context, "other", bundle_path, "admin")
    set_policy(context, PRODUCT, POLICY.toml, "admin")
    require_approvals(sqlite_deployment)
    set_requirement(context, "other", True, "admin")

    assert import_model(context, PRODUCT, bundle_path, "admin")["policy"] == "different"
    assert train_on_csv(sqlite_deployment, loans_csv(1000, seed=1), spec=SPEC)["live"] == 1
    assert (list_models(context, PRODUCT)["live"], get_policy(context, PRODUCT)["version"]) == (1, 2)
    first_run = train_on_csv(sqlite_deployment, loans_csv(1000, seed=1), "other", spec=SPEC)
    assert (first_run["live"], first_run["held_back"]) == (
        None,
        ["the product requires a second admin's approval"],
    )

    pending = submit_change(context, PromotionChange(product="other", version=1), "admin")
    assert list_models(context, "other")["live"] is None
    approve_change(context, pending.change_id, SECOND)
    with pytest.raises(ApprovalRequired):
        set_default_product(context, "other", "admin")
    approve_change(
        context, submit_change(context, DefaultProductChange(product="other"), "admin").change_id, SECOND
    )
    assert sqlite_deployment.execute_sql("SELECT name FROM products WHERE is_default") == [("other",)]


@pytest.mark.parametrize("change", [KeyChange(name="third", role="admin"), KeyChange(name="admin")])
def test_admin_key_is_collected_once_by_author(deployment, context, change):
    change_id = submit_change(context, change, "cli:test").change_id
    with pytest.raises(Conflict, match="no key to collect"):
        collect_key(context, change_id, "cli:test")
    assert get_key_name(context, deployment.keys["admin"]) == "admin"
    record = approve_change(context, change_id, SECOND)
    assert (record["collectable"], "ls_" in str(record)) == (True, False)
    with pytest.raises(NotAllowed):
        collect_key(context, change_id, "second")
    assert get_key_name(context, collect_key(context, change_id, "cli:test")["key"]) == change.name
    with pytest.raises(Conflict, match="no key to collect"):
        collect_key(context, change_id, "cli:test")
    assert not records.get_change(context, change_id)["collectable"]
    if change.role is None:
        with pytest.raises(NotAuthenticated):
            get_key_name(context, deployment.keys["admin"])


def test_keys_with_shared_holder_cannot_approve_each_other(deployment):
    context, person = deployment.context, Principal("person:7", "Renamed (person:7)", "admin")
    for name, creator in (("child", "admin"), ("grandchild", "child"), ("sibling", "admin")):
        create_key(context, name, "admin", creator)
    create_key(context, "rotated", "admin", "cli:test")
    create_key(context, "personal", "admin", "Name (person:7)")
    rotate_key(context, "rotated", "admin")
    rotate_key(context, "child", "child")
    require_approvals(deployment)
    key_change_id = submit_change(context, KeyChange(name="collected", role="admin"), "admin").change_id
    approve_change(context, key_change_id, SECOND)
    collect_key(context, key_change_id, "admin")

    for author, approver in (
        *(("admin", build_admin(name)) for name in ("child", "grandchild", "rotated", "collected")),
        ("child", build_admin("admin")),
        ("child", build_admin("sibling")),
        ("personal", person),
        ("Name (person:7)", person),
    ):
        with pytest.raises(NotAllowed) as error:
            approve_change(context, submit_change(context, POLICY, author).change_id, approver)
        assert error.value.code == "own_change"
    assert (
        approve_change(context, submit_change(context, POLICY, "child").change_id, person)["status"]
        == "approved"
    )


def test_requirement_needs_two_independent_admins(sqlite_deployment):
    context = sqlite_deployment.context
    create_key(context, "child", "admin", "admin")
    create_key(context, "revoked", "admin", "cli:test")
    revoke_key(context, "revoked", "admin")
    with pytest.raises(Conflict, match="at least two independent admins"):
        set_requirement(context, PRODUCT, True, "admin")
    assert submit_change(context, POLICY, "admin")["version"] == 2
    assert records.list_changes(context)["changes"] == []
