"""An installation with two independent admins, whose product requires approvals."""

from app.services.approvals.requirement import set_requirement
from app.services.auth.api_keys import create_key
from app.services.auth.principal import Principal
from app.storage import registry
from benchmarks.log_seeding import seed_decisions
from tests.support.fixtures import PRODUCT


def build_admin(name):
    return Principal(name, name, "admin")


def require_approvals(deployment):
    """Add the admin key "second", log 20 decisions, make version 2 fail a gate, and return the context."""
    deployment.keys["second"] = create_key(deployment.context, "second", "admin", "cli:test")
    seed_decisions(deployment.context, PRODUCT, 20, days=0)
    with deployment.context.database.write() as connection:
        metrics = registry.get_model(connection, PRODUCT, 2).metrics | {"refused_share": 0.5}
        connection.execute(
            registry.models.update().filter_by(product=PRODUCT, version=2).values(metrics=metrics)
        )
    set_requirement(deployment.context, PRODUCT, True, "admin")
    return deployment.context
