"""No artifact holds a value that fewer than three loans share."""

import io
import json
import re
import struct

import numpy as np
import polars as pl
import pytest
from sqlalchemy import inspect

from app.anonymity import anonymise_edges, anonymise_quantiles, anonymise_range, flag_rare_values
from app.policy.schemas import parse_policy
from app.scoring.decision_engine import REJECT
from app.services.privacy.data_requests import erase_records
from app.services.privacy.schemas import DataSubject, PrivacyRequestOptions
from app.services.registry.loading import load_decision_engine
from app.storage import files, privacy
from tests.formats.conftest import read_sample, restore_database  # noqa: F401
from tests.formats.write_samples import PRODUCT as RELEASED_PRODUCT
from tests.support.deployment import wait_until
from tests.support.fixtures import PRODUCT, train_on_csv

OPTIONS = PrivacyRequestOptions("test", "A request.", override_retention=True)
FAMILIES = ("logit", "boost", "lda", "qda", "lvq", "svm", "mlp")
SPEC = """\
target = "bad"
bad = ["1"]
id = ["loan_id", "customer_id"]
[models.svm]
exact_rows = 0
centres = 20
[models.boost]
trees = 20
rate = 0.1
blend = 0.5
[models.mlp]
epochs = 5
"""
# The highest income, and the median. Each is written with the digits that a report would keep.
SUBJECTS = {"C-top": ("Zyxwell Quarry", 987654.0), "C-median": ("Vorpal Kites", 43217.0)}


def build_loans(employer_count=5):
    rng, row_count = np.random.default_rng(0), 398
    incomes = np.r_[rng.uniform(9000, 43000, 200), rng.uniform(43400, 150_000, 198)].round()
    employers = rng.integers(employer_count, size=row_count)
    rows = [
        (
            f"C{row}",
            f"Firm {chr(65 + employer)}",
            income,
            int(rng.random() < 0.1 + 0.3 * (income < 30_000) + 0.3 * (employer % 2)),
        )
        for row, (employer, income) in enumerate(zip(employers, incomes, strict=True))
    ]
    rows += [(borrower_id, employer, income, 1) for borrower_id, (employer, income) in SUBJECTS.items()]
    frame = pl.DataFrame(rows, ["customer_id", "employer", "income", "bad"], orient="row")
    return frame.with_columns(loan_id=pl.format("L{}", pl.int_range(pl.len())))


def decode_file(content):
    if content.startswith(b"PAR1"):
        return pl.read_parquet(content).write_csv().encode()
    if content.startswith(b"PK"):
        with np.load(io.BytesIO(content)) as archive:
            return b"".join(archive[name].tobytes() for name in archive)
    return content


def dump_stored_data(deployment):
    """Return the content of every table, stored file and cached file, by name."""
    with deployment.context.database.read() as connection:
        tables = set(inspect(connection).get_table_names()) - {"file_parts"}
        contents = {
            f"{name} {file_id}": decode_file(files.load_file(connection, file_id))
            for file_id, name in deployment.execute_sql("SELECT id, name FROM files")
        }
    contents |= {table: repr(deployment.execute_sql(f"SELECT * FROM {table}")).encode() for table in tables}
    paths = deployment.context.settings.models_dir.rglob("*")
    return contents | {str(path): path.read_bytes() for path in paths if path.is_file()}


def find_matches(contents, employer, income):
    """Return the names of the `contents` that hold either value, as text or as a binary float."""
    texts = "|".join([employer, f"{income:.0f}", f"{income:,.0f}"])
    pattern = re.compile(rf"(?i)(?<![\w.])({texts})(?!\d)|{employer}".encode())
    floats = [struct.pack(layout, income) for layout in ("<d", ">d", "<f")]
    return [
        name
        for name, content in contents.items()
        if pattern.search(content) or any(packed in content for packed in floats)
    ]


@pytest.mark.parametrize(
    ("database", "employer_count", "families"), [("sqlite", 5, FAMILIES), ("postgresql", 25, ("logit",))]
)
def test_erasure_leaves_no_unique_value(create_deployment, database, employer_count, families):
    loans = build_loans(employer_count)
    assert loans["income"].sort()[loans.height // 2] == SUBJECTS["C-median"][1]
    with create_deployment(database, trained=False) as deployment, deployment.run_server() as server:
        context = deployment.context
        result = train_on_csv(deployment, loans.write_csv().encode(), spec=SPEC, families=families)
        assert result["scored"] == ["employer", "income"]
        deployment.execute_sql(
            "UPDATE products SET live_version = 1, first_live_at = (SELECT max(created_at) FROM runs)"
        )
        client = server.get_client()
        wait_until(lambda: client.get(f"/products/{PRODUCT}/schema").is_success)
        for borrower_id, (employer, income) in SUBJECTS.items():
            server.score(
                {"employer": employer, "income": income}, borrower_id=borrower_id, product=PRODUCT
            ).raise_for_status()
            assert {"decisions", "loans.parquet"} == {
                name.split()[0] for name in find_matches(dump_stored_data(deployment), employer, income)
            }
            erased = erase_records(context, DataSubject(borrower_id=borrower_id), OPTIONS)
            assert (erased["models_holding_rows"], erased["models_holding_values"]) == ([], [])

        models_path = f"/admin/products/{PRODUCT}/models"
        paths = [
            f"/products/{PRODUCT}/schema",
            f"/products/{PRODUCT}/monitoring",
            "/admin/audit",
            "/admin/jobs",
            "/openapi.json",
            "/metrics",
        ]
        paths += [models_path, f"{models_path}/1/report", f"{models_path}/1/card"]
        responses = {path: client.get(path).raise_for_status().content for path in paths}
        contents = dump_stored_data(deployment) | responses | {"result": json.dumps(result).encode()}
        for employer, income in SUBJECTS.values():
            assert find_matches(contents, employer, income) == []


def test_failed_job_keeps_no_cell(create_deployment):
    employer, income = SUBJECTS["C-top"]
    spec = 'target = "employer"\nbad = ["defaulted"]\n'
    with create_deployment(trained=False) as deployment, deployment.run_server() as server:
        response = server.get_client().post(
            "/admin/retrain",
            data={"product": PRODUCT, "spec": spec},
            files={"file": build_loans().write_csv()},
        )
        job = server.wait_for_job(response.raise_for_status().json()["job_id"])
        assert job["status"] == "failed"
        erase_records(deployment.context, DataSubject(borrower_id="C-top"), OPTIONS)
        assert find_matches(dump_stored_data(deployment), employer, income) == []


def test_rule_on_declared_rare_level_matches(create_deployment):
    employer = SUBJECTS["C-top"][0]
    rule = (
        '[[rules]]\ncode = "employer"\naction = "reject"\nreason = "Employer"\n'
        f'when = [{{ field = "employer", is = "==", value = "{employer}" }}]\n'
    )
    with create_deployment(trained=False) as deployment:
        train_on_csv(deployment, build_loans().write_csv().encode(), spec=SPEC)
        policy = parse_policy(f'[cutoff]\npd = 0.9\n{rule}[levels]\nemployer = ["{employer}"]\n')
        engine = load_decision_engine(deployment.context, PRODUCT, 1, policy)
    applications = [{"employer": name, "income": 90_000} for name in (employer, "Vorpal Kites", "Firm A")]
    decisions = engine.decide(engine.normaliser.normalise(applications).values, None, explain=False).decision
    assert (decisions == REJECT).tolist() == [True, False, False]


def test_erasure_names_released_versions_holding_value(restore_database):  # noqa: F811
    with restore_database("0.1.0", "sqlite") as deployment:
        context = deployment.context
        with context.database.read() as connection:
            run = next(run for run in privacy.list_runs(connection) if run.product == RELEASED_PRODUCT)
            loans = pl.read_parquet(files.load_file(connection, run.data_file))
        richest = loans.row(loans["income"].cast(pl.Float64).arg_max(), named=True)
        subject = DataSubject(product=RELEASED_PRODUCT, application_ids=(richest[" application_id"],))
        models = erase_records(context, subject, OPTIONS)["models_holding_values"]
    assert any(model["version"] == 1 and "income" in model["fields"] for model in models)


@pytest.mark.parametrize("seed", range(30))
def test_anonymised_numbers_are_never_rare(seed):
    rng = np.random.default_rng(seed)
    values = rng.lognormal(rng.uniform(-3, 12), rng.uniform(0.01, 2), rng.choice([1, 2, 7, 60, 900]))
    values = np.sort((values * rng.choice([-1, 1])).round(rng.choice([0, 2, 6])))
    edges = np.unique(values)[1:]
    moved_edges, (minimum, maximum) = anonymise_edges(edges, values), anonymise_range(values)
    quantiles = anonymise_quantiles(np.arange(len(values)), values)
    assert not flag_rare_values(np.r_[moved_edges, minimum, maximum, quantiles], values).any()
    assert (values.searchsorted(moved_edges) == values.searchsorted(edges)).all()
    assert minimum <= values[0] and values[-1] <= maximum
    assert minimum <= quantiles.min() and quantiles.max() <= maximum
