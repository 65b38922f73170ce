"""Write a release's samples through its CLI and HTTP API: `python -m tests.formats.write_samples RELEASE [COMMAND...]`.

COMMAND starts that release, and defaults to the installed `lendscore`. Run this once for each release that changes a
format. A sample that already exists is never rewritten.
"""

import gzip
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.formats import sample_inputs
from tests.support.deployment import LENDSCORE, Installation
from tests.support.postgres import PostgresServer

SAMPLES_DIRECTORY = Path(__file__).with_name("samples")
PRODUCT = "consumer"
RESULT_KEYS = ("decision", "score", "pd", "cutoff", "reasons", "warnings")


def write_sample(path, content):
    with path.open("xb") as output:
        output.write(gzip.compress(content, mtime=0) if path.suffix == ".gz" else content)


def write_input(deployment, name, text):
    (deployment.directory / name).write_text(text)
    return name


def train_models(deployment, *options):
    """Return each family's version."""
    loans = write_input(deployment, "loans.csv", sample_inputs.simulate_loans_csv(1000))
    spec = write_input(deployment, "spec.toml", sample_inputs.SPEC)
    result = deployment.run_cli_json("train", loans, "--product", PRODUCT, "--spec", spec, *options)
    return {model["family"]: model["version"] for model in result["models"]}


def create_admin_key(deployment, name):
    key = deployment.run_cli("keys", "create", "--role", "admin", "--name", name).stdout.strip()
    deployment.keys = {"admin": key, "scorer": key}


def promote_version(server, version):
    path = f"/admin/products/{PRODUCT}/models/{version}/promote"
    server.get_client().post(path, json={"force": True, "reason": "A sample."}).raise_for_status()


def write_model_files(deployment, output_directory):
    """Write a model file of each family, and its results under the default policy."""
    versions, applications = train_models(deployment), sample_inputs.simulate_applications(seed=0)
    create_admin_key(deployment, "sample")
    results_by_family = {}
    with deployment.run_server("--no-worker") as server:
        for family, version in versions.items():
            promote_version(server, version)
            results = server.score_batch([{"application": application} for application in applications])
            results_by_family[family] = [{key: result[key] for key in RESULT_KEYS} for result in results]
            (path,) = (deployment.directory / "models" / PRODUCT).glob(f"*-{family}-*.joblib")
            write_sample(output_directory / f"{family}.joblib.gz", path.read_bytes())
    content = json.dumps({"applications": applications, "answers": results_by_family})
    write_sample(output_directory / "answers.json", content.encode())


def record_decisions(server, batch_index):
    """Score one batch of applications, then review some and record outcomes for others."""
    requests = [
        {"application": application, "application_id": f"A-{batch_index}-{index}"}
        | ({"borrower_id": f"C-{(batch_index * 37 + index) % 90}"} if index % 6 else {})
        for index, application in enumerate(sample_inputs.simulate_applications(seed=100 + batch_index))
    ]
    results, client = server.score_batch(requests), server.get_client()
    if errors := [result["error"]["detail"] for result in results if "error" in result]:
        raise RuntimeError(f"Sample applications were invalid: {errors}")
    for index, result in enumerate(results[::7]):
        should_approve = result["decision"] == "reject" or (result["decision"] == "refer" and index % 2)
        review = {"decision": "approve" if should_approve else "reject", "reason": "Payslips were checked."}
        client.post(f"/decisions/{result['decision_id']}/review", json=review).raise_for_status()
    approved_ids = [result["application_id"] for result in results if result["decision"] == "approve"]
    reports = ({"bad": True}, {"bad": False}, {"days_past_due": 45}, {"taken_up": False}, {"bad": False})
    outcomes = [{"application_id": id_} | report for id_, report in zip(approved_ids, reports, strict=False)]
    client.post("/outcomes", json={"outcomes": outcomes}).raise_for_status()


def fetch_decision_log(server):
    """Return every logged decision, and the notice of each whose final decision is a rejection."""
    client = server.get_client()
    decisions = client.get("/decisions", params={"limit": 1000}).raise_for_status().json()["decisions"]
    rejected_ids = [row["decision_id"] for row in decisions if row["final_decision"] == "reject"]
    notices = {id_: client.get(f"/decisions/{id_}/notice").raise_for_status().text for id_ in rejected_ids}
    return {"decisions": decisions, "notices": notices}


def add_products_without_live_model(deployment):
    """A first model trained on unnamed columns is not promoted. One of the two products gets its own policy."""
    loans = write_input(deployment, "unnamed.csv", sample_inputs.simulate_loans_csv(300, header=False))
    options = ("--no-header", "--target", "column_1", "--bad", "1", "--model", "logit")
    for product in ("waiting", "waiting_with_policy"):
        deployment.run_cli("train", loans, "--product", product, *options)
    policy = write_input(deployment, "policy.toml", "[cutoff]\nscore = 540\n")
    deployment.run_cli("policy", "set", "--product", "waiting_with_policy", policy)


def fill_database(deployment):
    """Decide under three model versions and three policy versions. Return the log as the API shows it."""
    versions = train_models(deployment, "--model", "logit", "--model", "boost", "--model", "lvq")
    add_products_without_live_model(deployment)
    create_admin_key(deployment, "sample")
    with deployment.run_server("--no-worker") as server:
        batch_index = 0
        for policy, families in (
            (None, ("logit", "boost")),
            (sample_inputs.RULES_POLICY, ("boost", "lvq")),
            (sample_inputs.STRICT_POLICY, ("lvq", "logit")),
        ):
            if policy:
                response = server.get_client().put(f"/admin/products/{PRODUCT}/policy", json={"toml": policy})
                response.raise_for_status()
            for family in families:
                promote_version(server, versions[family])
                record_decisions(server, batch_index)
                batch_index += 1
        decision_log = fetch_decision_log(server)
    deployment.run_cli("keys", "revoke", "sample")
    return json.dumps(decision_log).encode()


def write_sqlite_database(deployment, output_directory):
    decision_log = fill_database(deployment)
    deployment.run_cli("records", "backup", "backup.db")
    write_sample(output_directory / "sqlite.db.gz", (deployment.directory / "backup.db").read_bytes())
    write_sample(output_directory / "sqlite.json.gz", decision_log)


def write_postgresql_dump(deployment, output_directory, postgres):
    decision_log = fill_database(deployment)
    command = [
        postgres.binary_directory / "pg_dump",
        "--no-owner",
        "--no-privileges",
        deployment.database_url,
    ]
    dump = subprocess.run(command, check=True, capture_output=True).stdout
    # Remove the lines that only recent versions of psql and PostgreSQL accept.
    dump = re.sub(rb"(?m)^(\\(un)?restrict |SET transaction_timeout ).*\n", b"", dump)
    write_sample(output_directory / "postgresql.sql.gz", dump)
    write_sample(output_directory / "postgresql.json.gz", decision_log)


def main(release, *command):
    output_directory = SAMPLES_DIRECTORY / release
    output_directory.mkdir(exist_ok=True)
    with PostgresServer() as postgres:
        for last_file, write_files, database_url, arguments in (
            ("answers.json", write_model_files, None, ()),
            ("sqlite.json.gz", write_sqlite_database, None, ()),
            ("postgresql.json.gz", write_postgresql_dump, postgres.create_database(), (postgres,)),
        ):
            if not (output_directory / last_file).exists():
                with (
                    tempfile.TemporaryDirectory() as directory,
                    Installation(directory, database_url, command=command or (LENDSCORE,)) as deployment,
                ):
                    write_files(deployment, output_directory, *arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
