"""The demo product, trained on simulated loans."""

import json
import shlex
from collections.abc import Callable
from contextlib import suppress

from app.services.approval_gate import ApprovalRequired
from app.services.auth.api_keys import create_key, list_api_keys
from app.services.context import Context
from app.services.evaluation.policy_changes import set_policy
from app.services.identifiers import DEMO_PRODUCT
from app.services.registry.live_products import LiveProductCache
from app.services.registry.policies import get_policy
from app.services.registry.products import build_example_application
from app.services.training.schemas import TrainingOrder
from app.storage import registry
lazy from app.services.demo.history import WINDOW_MONTHS, generate_recent_loans_csv, simulate_history
lazy from app.services.training.pipeline import Upload, train_product
lazy from app.simulation.policy import POLICY
lazy from app.simulation.portfolio import SPEC, loans_csv

DEMO_LOAN_COUNT = 8000


def _count_runs(context: Context) -> int:
    with context.database.read() as connection:
        return len({model.run_id for model in registry.list_models(connection, DEMO_PRODUCT)})


def is_demo_ready(context: Context) -> bool:
    """Return whether the last set-up step, the second training run, has completed."""
    return _count_runs(context) > 1


def train_demo(context: Context, actor: str, progress: Callable[[float, str], None]) -> None:
    """Create a live model, a simulated history and a candidate. Resume after an interrupted call."""
    if not _count_runs(context):
        loans = Upload("simulated loans", loans_csv(DEMO_LOAN_COUNT, seed=0))
        order = TrainingOrder(product=DEMO_PRODUCT, spec=SPEC, options={"window_months": WINDOW_MONTHS})
        train_product(
            context, order, loans, None, actor, lambda fraction, step: progress(0.65 * fraction, step)
        )
    if get_policy(context, DEMO_PRODUCT)["version"] == 1:
        set_policy(context, DEMO_PRODUCT, POLICY, actor)
    simulate_history(context, lambda fraction: progress(0.65 + 0.2 * fraction, "Simulating its history"))
    order, step = TrainingOrder(product=DEMO_PRODUCT, families=("logit",)), "Training a candidate"
    loans = Upload("simulated recent loans", generate_recent_loans_csv())
    train_product(
        context, order, loans, None, actor, lambda fraction, _: progress(0.85 + 0.15 * fraction, step)
    )


def create_demo_keys(context: Context, actor: str) -> dict[str, str]:
    """Return new keys by role. A key cannot be shown twice, so every start creates a new scorer key."""
    existing_names = {key["name"] for key in list_api_keys(context)}
    keys = {}
    if "demo-admin" not in existing_names:
        with suppress(ApprovalRequired):  # the installation's own admins can open the demo
            keys["admin"] = create_key(context, "demo-admin", "admin", actor)
    scorer_names = (f"demo-scorer-{number}" for number in range(1, len(existing_names) + 2))
    scorer_name = next(name for name in scorer_names if name not in existing_names)
    return keys | {"scorer": create_key(context, scorer_name, "scorer", actor)}


def format_curl_command(context: Context, base_url: str, key: str) -> str:
    body = {
        "product": DEMO_PRODUCT,
        "application": build_example_application(LiveProductCache(context).get_product(DEMO_PRODUCT)),
    }
    headers = f"-H 'Authorization: Bearer {key}' -H 'Content-Type: application/json'"
    return f"curl -s {base_url}/score {headers} -d {shlex.quote(json.dumps(body))}"
