import csv
import io
import json
import math
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest

from app import notebook
from app.services.registry.versions import list_models
from tests.support.dask_cluster import start_dask_cluster
from tests.support.deployment import wait_until
from tests.support.fixtures import PRODUCT, train_on_csv
from tests.support.postgres import find_free_port

TARGET_OPTIONS = {"target": "bad", "bad": ["1"]}


def format_csv(rows):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def score_rows(deployment, rows, *options, product=PRODUCT, expected_status=0):
    (deployment.directory / "in.csv").write_text(format_csv(rows))
    deployment.run_cli(
        "score", "in.csv", "--product", product, "--out", "out.csv", *options, expected_status=expected_status
    )
    return list(csv.DictReader(io.StringIO((deployment.directory / "out.csv").read_text())))


def generate_loans(row_count=1500):
    """Generate a small-valued ratio, coded categories, informative missing values and a protected field."""
    rng = np.random.default_rng(0)
    rows = []
    for _ in range(row_count):
        ratio, code, cards = (
            rng.uniform(0, 0.03),
            rng.choice(["1", "2", ""]),
            rng.choice(["", "1", "2", "3", "4"]),
        )
        log_odds = -3 + 90 * ratio + 1.2 * (code == "2") + 1.5 * (cards == "")
        bad = int(rng.random() < 1 / (1 + math.exp(-log_odds)))
        rows.append(
            {
                "ratio": round(ratio, 6),
                "segment": code,
                "cards": cards,
                "Sex": rng.choice(["f", "m"]),
                "bad": bad,
            }
        )
    return rows


def test_train_prints_summary_and_is_reproducible(create_deployment):
    with create_deployment(trained=False) as deployment:
        (deployment.directory / "loans.csv").write_text(format_csv(generate_loans()))
        command = "train", "loans.csv", "--product", "sme", "--model", "logit", "--model", "lvq"
        output = deployment.run_cli(*command, "--target", "bad", "--bad", "1").stdout
        assert re.search(r"not scored: Sex", output)
        assert re.search(r"PDs assume a bad rate of \d", output)
        second_result = deployment.run_cli_json(*command)  # the model_path spec supplies the target
        assert second_result["live"] in (1, 2)
        assert second_result["champion"] == second_result["live"] + 2
        assert all(model["auc"] > 0.7 and model["brier"] < 0.2 for model in second_result["models"])
        checksums = [model["sha256"] for model in list_models(deployment.context, "sme")["models"]]
        assert checksums[:2] == checksums[2:]
        assert len(list((deployment.directory / "models" / "sme").glob("*.joblib"))) == 4
        assert (
            (deployment.directory / second_result["report"]).read_text().lower().startswith("<!doctype html>")
        )


def test_scorecard_points_sum_to_served_score(create_deployment):
    spec = '[fields.ratio]\nedges = [0.0100905, 0.0129155, 0.02]\n[fields.segment]\ntype = "category"'
    with create_deployment(trained=False) as deployment:
        train_on_csv(deployment, format_csv(generate_loans()).encode(), spec=spec, options=TARGET_OPTIONS)
        server = deployment.start_server("--no-worker")
        for policy in ("[scale]", "[scale]\nscore = 1000\ndouble = 10"):
            server.get_client().put(f"/admin/products/{PRODUCT}/policy", content=policy).raise_for_status()
            card = list(
                csv.DictReader(io.StringIO(deployment.run_cli("models", "card", "--product", PRODUCT).stdout))
            )

            def get_points(field, label, card=card):
                (row,) = (row for row in card if row["field"] == field and re.search(label, row["bin"], re.I))
                return float(row["points"])

            total = (
                float(card[0]["points"])
                + get_points("ratio", "0.0100905.*0.0129155")
                + get_points("segment", '^"1"$')
            )
            total += get_points("cards", "missing")
            for ratio in (0.011, 0.0100905):
                for code in (1, 1.0, "1"):
                    response = server.score({"ratio": ratio, "segment": code, "cards": None}).json()
                    assert response["score"] == math.floor(total + 0.5)
                    assert response["warnings"] == [{"field": "cards", "code": "missing_value"}]
            assert server.score({"ratio": 0.01009, "segment": 1}).json()["score"] > response["score"]
            assert score_rows(deployment, [{"cards": "", "ratio": 0.011, "segment": "1.0"}])[0][
                "score"
            ] == str(response["score"])


@pytest.mark.parametrize("version", [1, 2, 3])
def test_file_frame_and_http_scores_match(sqlite_deployment, applicants, version, monkeypatch):
    sqlite_deployment.run_cli(
        "models", "promote", "--product", PRODUCT, "--version", version, "--force", "--reason", "test"
    )
    applications = [*applicants[:200], applicants[0] | {"housing": "houseboat"}]
    rows = score_rows(
        sqlite_deployment,
        [dict(reversed(application.items())) | {"unused": "x"} for application in applications],
    )
    assert sqlite_deployment.count_rows("decisions") == 0
    responses = sqlite_deployment.start_server("--no-worker").score_batch(
        [{"application": application} for application in applications]
    )
    for row, response in zip(rows, responses, strict=True):
        assert (row["decision"], int(row["score"]), float(row["pd"])) == (
            response["decision"],
            response["score"],
            response["pd"],
        )
        assert [text for rank in range(1, 5) if (text := row[f"reason_{rank}"])] == [
            reason["text"] for reason in response["reasons"]
        ]
    assert rows[-1]["warnings"].startswith("housing: unseen_category")

    monkeypatch.chdir(sqlite_deployment.directory)
    (model_path,) = (sqlite_deployment.directory / "models").rglob(f"v{version}-*.joblib")
    for model, frame in (
        (PRODUCT, pd.DataFrame(applications)),
        (model_path, pl.DataFrame(applications, infer_schema_length=None)),
    ):
        assert list(notebook.load(model).score(frame)["pd"]) == [response["pd"] for response in responses]


def test_dask_scores_match_local(sqlite_deployment, applicants):
    local_rows = score_rows(sqlite_deployment, applicants, "--version", 3)
    with start_dask_cluster() as cluster:
        sqlite_deployment.environment["LENDSCORE_DASK_SCHEDULER"] = cluster.scheduler_address
        assert score_rows(sqlite_deployment, applicants, "--version", 3) == local_rows
        assert cluster.scheduler.n_tasks > 0


def test_invalid_row_has_only_error(sqlite_deployment, applicants):
    applications = [
        {"application_id": name} | application
        for name, application in zip(("a", "b", "=c"), applicants, strict=False)
    ]
    applications[0]["loan_amount"] = "abc"
    invalid_row, *valid_rows = score_rows(sqlite_deployment, applications, expected_status=1)
    assert list(invalid_row) == [
        "application_id",
        "decision",
        "score",
        "pd",
        *(f"reason_{rank}" for rank in range(1, 5)),
        "warnings",
        "error",
    ]
    assert [name for name, cell in invalid_row.items() if cell] == ["application_id", "error"]
    assert invalid_row["error"].startswith("loan_amount:")
    assert valid_rows == score_rows(sqlite_deployment, applications[1:])
    assert [row["application_id"] for row in valid_rows] == ["b", "'=c"]
    assert score_rows(sqlite_deployment, applications[:1], expected_status=1) == [invalid_row]


def test_policy_round_trips_through_file(sqlite_deployment):
    policy_toml = sqlite_deployment.run_cli("policy", "show", "--product", PRODUCT).stdout
    (sqlite_deployment.directory / "policy.toml").write_text(
        policy_toml.replace("\nloss_to_gain = 5", "\npd = 0.05")
    )
    assert (
        sqlite_deployment.run_cli_json("policy", "backtest", "--product", PRODUCT, "policy.toml")["cutoff"]
        == 572
    )
    assert (
        sqlite_deployment.run_cli_json("policy", "set", "--product", PRODUCT, "policy.toml")["version"] == 2
    )
    assert re.search(
        r"572 .* live", sqlite_deployment.run_cli("policy", "cutoffs", "--product", PRODUCT).stdout
    )


@pytest.mark.parametrize(
    ("command", "expected_text"),
    [
        ("train absent.csv --product p --target bad --bad 1", "absent.csv"),
        ("train absent.csv --product ../p --target bad --bad 1", "product"),
        ("score absent.csv --product nothing --out o.csv", "nothing"),
        (f"models promote --product {PRODUCT} --version 99999999999999999999", "no model version"),
        (f"policy set --product {PRODUCT} absent.toml", "absent.toml"),
        (f"policy set --product {PRODUCT} /dev/null", "is empty"),
        (f"policy backtest --product {PRODUCT} --data lendscore.db --swaps lendscore.db", "--swaps"),
        ("keys create --role king --name k", "role"),
        ("keys create --role admin --name admin", "has been used"),
        ("serve --workers 2", "PostgreSQL"),
    ],
)
def test_invalid_command_exits_2_without_traceback(sqlite_deployment, command, expected_text):
    process = sqlite_deployment.run_cli(*command.split(), expected_status=2)
    assert (process.stdout, "Traceback" in process.stderr) == ("", False)
    assert expected_text in process.stderr.splitlines()[-1]


def test_key_is_printed_once_and_never_listed(sqlite_deployment):
    output = sqlite_deployment.run_cli("keys", "create", "--role", "scorer", "--name", "los").stdout
    assert re.fullmatch(r"\S{40,}\n", output)
    key_listing = sqlite_deployment.run_cli("keys", "list").stdout
    assert "los" in key_listing
    assert output.strip() not in key_listing + str(sqlite_deployment.execute_sql("SELECT * FROM api_keys"))


def test_demo_prints_working_curl_and_admin_key_once(create_deployment):
    with create_deployment(trained=False) as deployment:
        for is_first_start in (True, False):
            process, log_path = deployment.start_cli("demo", "--port", find_free_port())
            line = wait_until(
                lambda log_path=log_path: re.search(r"^curl .*\n", log_path.read_text(), re.M), 200
            )[0]
            response = json.loads(subprocess.run(line, shell=True, capture_output=True, check=True).stdout)
            assert (response["product"], response["decision"]) == ("demo", "approve")
            assert bool(re.search(r"admin +ls_", log_path.read_text())) == is_first_start
            process.terminate()
            assert process.wait() == 0


def test_serve_and_help_import_no_training_library(sqlite_deployment):
    script = f"""
import sys
from app.cli.main import build_cli
build_cli()
assert not {{"numpy", "sqlalchemy", "fastapi"}} & set(sys.modules)
import app.server.run
from app.server.application import Application
from app.services.context import open_context
from app.services.registry.loading import load_decision_engine
Application()
for version in (1, 2, 3):
    load_decision_engine(open_context(), "{PRODUCT}", version)
print(*{{"sklearn", "scipy", "lightgbm", "polars", "matplotlib", "pandas"}} & set(sys.modules))
"""
    process = subprocess.run(
        [sys.executable, "-c", script],
        env=sqlite_deployment.environment,
        cwd=sqlite_deployment.directory,
        capture_output=True,
    )
    assert (process.returncode, process.stdout.strip()) == (0, b""), process.stderr
