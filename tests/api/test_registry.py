"""Retraining, promotion, rollback and policy changes on a running server."""

import threading
from concurrent.futures import ThreadPoolExecutor

from app.services.evaluation.promotion import promote_version, roll_back_version
from app.services.identifiers import DEMO_PRODUCT
from app.simulation.portfolio import SPEC, loans_csv
from tests.support.deployment import wait_until
from tests.support.fixtures import PRODUCT, train_on_csv

ADMIN = f"/admin/products/{PRODUCT}"
FORCE = {"force": True, "reason": "The test is not about the gates."}


def drop_column(content, name):
    rows = [line.split(b",") for line in content.splitlines()]
    index = rows[0].index(name.encode())
    return b"\n".join(b",".join(row[:index] + row[index + 1 :]) for row in rows)


def test_retrain_promote_and_rollback_under_load_fail_no_request(deployment, applicants):
    server, stop_event = deployment.start_server(), threading.Event()
    scored_versions = []

    def send_requests():
        while not stop_event.wait(0.005):
            scored_versions.append(
                server.score(applicants[len(scored_versions) % 100])
                .raise_for_status()
                .json()["model"]["version"]
            )

    with ThreadPoolExecutor(2) as pool:
        futures = [pool.submit(send_requests) for _ in range(2)]
        try:
            form = {"product": PRODUCT, "model": "logit"}
            queued = server.get_client("analyst").post(
                "/admin/retrain", data=form, files={"file": loans_csv(3000, seed=2)}
            )
            assert (queued.status_code, queued.json()["status"]) == (202, "queued")
            job = server.wait_for_job(queued.json()["job_id"])
            assert (job["status"], job["progress"], job["result"]["champion"], job["result"]["live"]) == (
                "succeeded",
                1,
                4,
                1,
            )
            assert set(scored_versions) == {1}
            server.get_client().post(f"{ADMIN}/models/4/promote").raise_for_status()
            wait_until(lambda: scored_versions[-1] == 4)
            deployment.run_cli("models", "rollback", "--product", PRODUCT)  # from another process
            wait_until(lambda: scored_versions[-1] == 1)
        finally:
            stop_event.set()
        for future in futures:
            future.result()
    assert deployment.count_rows("decisions") == len(scored_versions)
    actions = [entry["action"] for entry in server.get_client().get("/admin/audit").json()["entries"][:3]]
    assert actions == ["model.rollback", "model.promote", "model.train"]


def test_field_change_keeps_callers_and_policy_working(sqlite_deployment, applicants):
    reduced_csv = drop_column(loans_csv(2000, seed=3), "repayment_type")
    version = train_on_csv(sqlite_deployment, reduced_csv, options={"target": "bad", "bad": ["1"]})[
        "champion"
    ]
    server = sqlite_deployment.start_server("--no-worker")
    admin, application = server.get_client(), applicants[0]
    policy = """
        [[rules]]
        code = "no_method"
        action = "refer"
        reason = "No way to repay"
        when = [{ field = "repayment_type", is = "missing" }]
    """
    assert admin.put(f"{ADMIN}/policy", content=policy).json()["version"] == 2
    failed_promotion = admin.post(f"{ADMIN}/models/{version}/promote", json=FORCE)
    assert (failed_promotion.status_code, failed_promotion.json()["code"]) == (409, "policy_does_not_fit")

    first_policy = admin.get(f"{ADMIN}/policy", params={"version": 1}).json()
    assert admin.put(f"{ADMIN}/policy", json=first_policy).json()["version"] == 3
    admin.post(f"{ADMIN}/models/{version}/promote", json=FORCE).raise_for_status()
    assert admin.put(f"{ADMIN}/policy", content=policy).status_code == 422
    response = server.score(application, "first").raise_for_status().json()
    assert (response["model"]["version"], response["policy_version"]) == (version, 3)

    # After the rollback `repayment_type` is required again, yet a retry still gets its stored response.
    reduced_application = {name: value for name, value in application.items() if name != "repayment_type"}
    stored_response = server.score(reduced_application, "retried").raise_for_status().json()
    assert admin.post(f"{ADMIN}/rollback").json()["live"] == 1
    assert server.score(reduced_application).status_code == 422
    assert [
        server.score(reduced_application, "retried").json(),
        server.score(application, "first").json(),
    ] == [
        stored_response,
        response,
    ]
    assert admin.post(f"{ADMIN}/rollback").json()["code"] == "nothing_to_roll_back"
    statuses = [model["status"] for model in admin.get(f"{ADMIN}/models").json()["models"]]
    assert statuses == ["live", "candidate", "candidate", "candidate"]


def test_demo_is_default_only_without_other_products(create_deployment, applicants):
    with create_deployment(trained=False) as deployment:
        server, loans = deployment.start_server("--no-worker"), loans_csv(1500, seed=4)

        def get_default_product():
            server.get_client().get("/products")
            response = server.score(applicants[0]).json()
            return response.get("product") or response["code"]

        assert get_default_product() == "no_live_model"
        train_on_csv(deployment, loans, DEMO_PRODUCT, spec=SPEC)
        assert get_default_product() == DEMO_PRODUCT
        headerless_csv = loans.partition(b"\n")[2]
        held_back_result = train_on_csv(
            deployment,
            headerless_csv,
            "nameless",
            options={"no_header": True, "target": "column_22", "bad": ["1"]},
        )
        assert (held_back_result["live"], get_default_product()) == (None, "no_live_model")
        for product in ("first", "another"):
            train_on_csv(deployment, loans, product, spec=SPEC)
        assert get_default_product() == "first"
        server.get_client().post("/admin/products/another/default").raise_for_status()
        assert get_default_product() == "another"
        assert server.get_client().post(f"/admin/products/{DEMO_PRODUCT}/default").status_code == 422


def test_invalid_retrain_is_rejected_before_queueing(shared_deployment, server):
    def get_invalid_field(**form):
        response = server.get_client().post("/admin/retrain", data=form, files={"file": b"a,b\n1,2"})
        assert response.status_code == 422
        return response.json()["errors"][0]["field"]

    assert get_invalid_field(product="new") == "target"
    assert get_invalid_field(product="../new", target="b", bad="1") == "product"
    assert get_invalid_field(product=PRODUCT, model="forest") == "model"
    assert get_invalid_field(product=PRODUCT, set="svm.kernel=round") == "svm.kernel"
    assert get_invalid_field(product=PRODUCT, spec="tagret = 1") == "tagret"
    assert shared_deployment.count_rows("jobs") == 0


def test_repeated_rollback_keeps_history(sqlite_deployment):
    context = sqlite_deployment.context
    for version in (2, 1, 3):
        promote_version(context, PRODUCT, version, "test", FORCE["reason"])
    changes = [roll_back_version(context, PRODUCT, version, "test") for version in (1, 1, None, None)]
    assert [(change["previous"], change["live"]) for change in changes] == [(3, 1), (1, 1), (1, 2), (2, 1)]
