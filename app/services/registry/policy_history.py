"""Listing and comparing a product's policy versions."""

from difflib import unified_diff

from app.clock import format_timestamp
from app.services.context import Context
from app.services.identifiers import parse_product_name
from app.services.registry.policies import get_policy
from app.services.registry.schemas import PolicyDiff, PolicyHistory
from app.storage import challenges, registry


def list_policy_versions(context: Context, product: str) -> PolicyHistory:
    product = parse_product_name(product)
    with context.database.read() as connection:
        live_version = registry.get_product(connection, product).policy_version
        rows = registry.list_policies(connection, product)
        challenger_versions = {
            row.policy_version
            for row in challenges.list_challenges(connection, product)
            if row.policy_version != row.champion_policy_version
        }
    history: PolicyHistory = {
        "product": product,
        "live": live_version,
        "policies": [
            {
                "version": row.version,
                "live": row.version == live_version,
                "created_by": row.created_by,
                "created_at": format_timestamp(row.created_at),
            }
            for row in rows
        ],
    }
    for summary in history["policies"]:
        if summary["version"] in challenger_versions:
            summary["challenger"] = True
    return history


def find_previous_version(history: PolicyHistory, version: int) -> int:
    """Return the version that was live when `version` was stored, or 1 for the first."""
    live_versions = (row["version"] for row in history["policies"] if "challenger" not in row)
    return next((live_version for live_version in live_versions if live_version < version), 1)


def diff_policy_texts(base_toml: str, toml: str) -> list[str]:
    return list(unified_diff(base_toml.splitlines(), toml.splitlines(), lineterm=""))[2:]


def compare_policy_versions(
    context: Context, product: str, base: int, version: int | None = None
) -> PolicyDiff:
    """Compare policy version `base` with `version`, by default the live one."""
    base_policy, policy = get_policy(context, product, base), get_policy(context, product, version)
    return {
        "product": policy["product"],
        "base": base,
        "version": policy["version"],
        "diff": diff_policy_texts(base_policy["toml"], policy["toml"]),
    }
