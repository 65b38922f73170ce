"""Products, their training runs, model versions and policy versions."""

from datetime import datetime
from typing import NamedTuple, NotRequired, TypedDict

from pydantic import JsonValue
from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    ColumnElement,
    ForeignKey,
    Integer,
    Table,
    Text,
    false,
    func,
    select,
)

from app.clock import get_current_time
from app.errors import NotFound
from app.expressions.tree import NodeJson
from app.policy.notice import NoticeWording
from app.policy.schemas import Policy, parse_policy
from app.schema.validation import sanitise_name
from app.storage.columns import UtcDateTime, metadata
from app.storage.database import Connection, build_upsert
from app.storage.events import record_event

products = Table(
    "products",
    metadata,
    Column("name", Text, primary_key=True),
    Column("latest_version", Integer, nullable=False),
    Column("live_version", Integer),
    Column("earlier_live", JSON, nullable=False),  # the versions that a rollback returns to, oldest first
    Column("policy_version", Integer, nullable=False),
    Column("field_names", JSON, nullable=False),  # the union over all model versions
    Column("is_default", Boolean, nullable=False),
    Column("first_live_at", UtcDateTime),
    Column("requires_approvals", Boolean, nullable=False, server_default=false()),
    Column("challenge_id", Integer),  # the running challenge
)
runs = Table(
    "runs",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("product", Text, ForeignKey("products.name"), nullable=False),
    Column("champion", Integer, nullable=False),
    Column("spec", JSON, nullable=False),
    Column("summary", JSON, nullable=False),
    Column("data_file", Text, ForeignKey("files.id"), nullable=False),
    Column("evidence_file", Text, ForeignKey("files.id"), nullable=False),
    Column("report_file", Text, ForeignKey("files.id"), nullable=False),
    Column("created_by", Text, nullable=False),
    Column("created_at", UtcDateTime, nullable=False),
)
models = Table(
    "models",
    metadata,
    Column("product", Text, ForeignKey("products.name"), primary_key=True),
    Column("version", Integer, primary_key=True),
    Column("run_id", Integer, ForeignKey("runs.id"), nullable=False),
    Column("family", Text, nullable=False),
    Column("sha256", Text, nullable=False),
    Column("artifact_file", Text, ForeignKey("files.id"), nullable=False),
    Column("holds_rows", Boolean, nullable=False),
    Column("metrics", JSON, nullable=False),
    Column("format", Integer, nullable=False),  # of the model file
)
policies = Table(
    "policies",
    metadata,
    Column("product", Text, ForeignKey("products.name"), primary_key=True),
    Column("version", Integer, primary_key=True),
    Column("toml", Text, nullable=False),
    Column("format", Integer, nullable=False),  # see Policy.format
    Column("created_by", Text, nullable=False),
    Column("created_at", UtcDateTime, nullable=False),
    Column("expression_trees", JSON),  # see Policy.serialize_trees
    Column("notice_wording", JSON),  # see Policy.build_notice_wording
)


class ProductRow(NamedTuple):
    name: str
    latest_version: int
    live_version: int | None
    earlier_live: list[int]
    policy_version: int
    field_names: list[str]
    is_default: bool
    first_live_at: datetime | None
    requires_approvals: bool
    challenge_id: int | None


class RunLoanCounts(TypedDict):
    """The keys of `runs.summary` that are read back. The column holds the whole training summary."""

    rows: int
    bad: int
    good: int
    test_rows: int
    imported_from: NotRequired[str]  # set if the run's one model was imported


class RunRow(NamedTuple):
    id: int
    product: str
    champion: int
    spec: dict[str, JsonValue]
    summary: RunLoanCounts
    data_file: str
    evidence_file: str
    report_file: str
    created_by: str
    created_at: datetime

    @property
    def loan_count(self) -> int:
        """The number of labelled loans at training time, before any erasure or purge."""
        return self.summary["bad"] + self.summary["good"]


class ModelMetrics(TypedDict):
    """A model's hold-out metrics. Release 0.1.0 did not store the optional keys.

    An imported points card has no `cv_auc` and, without past loans, no other metric.
    """

    auc: float | None
    auc_low: float | None
    auc_high: float | None
    gini: float | None
    ks: float | None
    brier: float | None
    goods_right: float | None
    bads_right: float | None
    all_right: float | None
    cv_auc: float | None
    chance_error: float | None
    reversal_rate: NotRequired[float]
    reversal_decision_rate: NotRequired[float]
    refused_share: NotRequired[float]
    keeps_directions: NotRequired[bool]


class ModelRow(NamedTuple):
    """A row of `models`, with the last four fields joined from its run."""

    product: str
    version: int
    run_id: int
    family: str
    sha256: str
    artifact_file: str
    holds_rows: bool
    metrics: ModelMetrics
    format: int
    champion: int
    created_by: str
    created_at: datetime
    imported_from: str | None


class PolicyRow(NamedTuple):
    product: str
    version: int
    toml: str
    format: int
    created_by: str
    created_at: datetime
    expression_trees: dict[str, NodeJson] | None
    notice_wording: NoticeWording


class PolicySummaryRow(NamedTuple):
    version: int
    created_by: str
    created_at: datetime


def list_products(connection: Connection) -> list[ProductRow]:
    return [ProductRow(*row) for row in connection.execute(select(products).order_by(products.c.name))]


def find_product(connection: Connection, name: str, *, lock: bool = False) -> ProductRow | None:
    """With `lock`, block every other change to the product until this transaction ends."""
    query = select(products).where(products.c.name == name)
    row = connection.execute(query.with_for_update(key_share=True) if lock else query).first()
    return None if row is None else ProductRow(*row)


def get_product(connection: Connection, name: str, *, lock: bool = False) -> ProductRow:
    row = find_product(connection, name, lock=lock)
    if row is None:
        raise NotFound(f"There is no product '{sanitise_name(name)}'.", code="unknown_product")
    return row


def ensure_product(connection: Connection, name: str) -> ProductRow:
    """Insert the product if it does not exist, and return its locked row."""
    defaults = {
        "latest_version": 0,
        "earlier_live": [],
        "policy_version": 0,
        "field_names": [],
        "is_default": False,
    }
    connection.execute(
        build_upsert(connection, products).values(name=name, **defaults).on_conflict_do_nothing()
    )
    return get_product(connection, name, lock=True)


def update_product(connection: Connection, name: str, **changes: object) -> None:
    connection.execute(products.update().where(products.c.name == name).values(changes))


def set_default_product(connection: Connection, name: str) -> None:
    connection.execute(products.update().values(is_default=products.c.name == name))


def add_run(connection: Connection, **columns: object) -> int:
    insert = runs.insert().values(**columns, created_at=get_current_time()).returning(runs.c.id)
    return int(connection.execute(insert).scalar_one())


def get_run(connection: Connection, run_id: int) -> RunRow:
    return RunRow(*connection.execute(select(runs).where(runs.c.id == run_id)).one())


def add_model(connection: Connection, **columns: object) -> None:
    connection.execute(models.insert().values(columns))


def _select_models(connection: Connection, *conditions: ColumnElement[bool]) -> list[ModelRow]:
    imported_from = runs.c.summary["imported_from"].as_string()
    query = select(models, runs.c.champion, runs.c.created_by, runs.c.created_at, imported_from).join(
        runs, runs.c.id == models.c.run_id
    )
    return [ModelRow(*row) for row in connection.execute(query.where(*conditions).order_by(models.c.version))]


def get_model(connection: Connection, name: str, version: int) -> ModelRow:
    if 0 < version <= get_product(connection, name).latest_version and (
        rows := _select_models(connection, models.c.product == name, models.c.version == version)
    ):
        return rows[0]
    raise NotFound(f"Product '{name}' has no model version {version}.", code="unknown_version")


def list_models(connection: Connection, name: str) -> list[ModelRow]:
    return _select_models(connection, models.c.product == name)


def get_latest_policy_version(connection: Connection, name: str) -> int:
    """Return the highest version, or 0. It is not the live one if it is a challenger's."""
    return connection.scalar(select(func.max(policies.c.version)).where(policies.c.product == name)) or 0


def add_policy(connection: Connection, name: str, toml: str, actor: str, *, is_live: bool = True) -> int:
    """Store `toml` in the current policy format as the next version, and return that. Lock the product first."""
    policy, version = parse_policy(toml), get_latest_policy_version(connection, name) + 1
    connection.execute(
        policies.insert().values(
            product=name,
            version=version,
            toml=toml,
            format=Policy.format,
            expression_trees=policy.serialize_trees(),
            notice_wording=policy.build_notice_wording(),
            created_by=actor,
            created_at=get_current_time(),
        )
    )
    # Inputs stay accepted under every other policy, so that removing one breaks no caller.
    field_names = dict.fromkeys([*get_product(connection, name).field_names, *policy.inputs])
    update_product(connection, name, field_names=list(field_names))
    if is_live:
        update_product(connection, name, policy_version=version)
        record_event(connection, "policy.changed", name, {"version": version})
    return version


def get_policy(connection: Connection, name: str, version: int) -> PolicyRow:
    live_version = get_product(connection, name).policy_version
    if version < 1 or (version > live_version and version > get_latest_policy_version(connection, name)):
        raise NotFound(f"Product '{name}' has no policy version {version}.", code="unknown_version")
    query = select(policies).where(policies.c.product == name, policies.c.version == version)
    return PolicyRow(*connection.execute(query).one())


def list_policies(connection: Connection, product: str) -> list[PolicySummaryRow]:
    """Return the newest version first."""
    columns = (policies.c[name] for name in PolicySummaryRow._fields)
    query = select(*columns).where(policies.c.product == product).order_by(policies.c.version.desc())
    return list(map(PolicySummaryRow._make, connection.execute(query)))
