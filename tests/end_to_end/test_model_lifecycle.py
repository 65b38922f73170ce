import pytest

from app.simulation.portfolio import SPEC, generate_applications, loans_csv
from tests.support.deployment import wait_until
from tests.support.fixtures import DATABASES, PRODUCT

MODELS_PATH = f"/admin/products/{PRODUCT}/models"


@pytest.mark.parametrize("database", DATABASES)
def test_train_monitor_retrain_promote_and_roll_back(create_deployment, database):
    with create_deployment(database, trained=False) as deployment:
        server = deployment.start_server()
        analyst, admin = server.get_client("analyst"), server.get_client("admin")

        def run_retrain_job(files=None, **form):
            queued = analyst.post(
                "/admin/retrain", data={"product": PRODUCT, "model": "logit"} | form, files=files
            )
            job = server.wait_for_job(queued.raise_for_status().json()["job_id"])
            assert job["status"] == "succeeded", job["error"]
            return job["result"]

        def score_applications(prefix, applications):
            requests = [
                {"application": application, "application_id": f"{prefix}{index}"}
                for index, application in enumerate(applications)
            ]
            return server.score_batch(requests)

        def get_monitoring_report():
            return analyst.get(f"/products/{PRODUCT}/monitoring").raise_for_status().json()

        def get_live_version():
            return server.score(stable_applications[0], test=True).json()["model"]["version"]

        assert run_retrain_job({"file": ("loans.csv", loans_csv(2000, seed=1))}, spec=SPEC)["live"] == 1
        wait_until(lambda: analyst.get("/products").json()["products"])
        assert get_monitoring_report()["status"] == "too_few"

        stable_applications = generate_applications(500, seed=2)[0]
        score_applications("stable-", stable_applications)
        report = get_monitoring_report()
        assert (report["status"], report["decisions"], report["performance"]) == ("ok", 500, None)

        shifted_applications, bad_flags = generate_applications(
            5000, seed=3, shift={"loan_amount": 1}, downturn=True
        )
        responses = score_applications("late-", shifted_applications)
        report = get_monitoring_report()
        assert (report["status"], report["alerts"][0]["field"]) == ("alert", "loan_amount")
        assert (
            f'lendscore_field_alert{{field="loan_amount",product="{PRODUCT}"}} 1.0'
            in analyst.get("/metrics").text
        )

        outcomes = [
            {"application_id": response["application_id"], "bad": bad}
            for response, bad in zip(responses, bad_flags, strict=True)
            if response["decision"] == "approve"
        ]
        recorded = analyst.post("/outcomes", json={"product": PRODUCT, "outcomes": outcomes}).json()
        assert recorded["recorded"] == len(outcomes)
        report = get_monitoring_report()
        assert report["performance"]["loans"] == len(outcomes)
        assert "calibration" in {alert["kind"] for alert in report["alerts"]}

        result = run_retrain_job()
        assert (result["champion"], result["live"], result["rows"]) == (2, 1, 2000 + len(outcomes))
        assessment = result["assessment"]
        assert assessment["passed"] and assessment["comparison"]["basis"] == "same_loans"
        assert assessment["comparison"]["low"] > 0
        assert assessment["approval_rate"]["basis"] == "logged"
        assert get_live_version() == 1

        shadow = analyst.get(f"{MODELS_PATH}/2/shadow").raise_for_status().json()
        assert shadow["applications"] == 5500 and 0.5 < shadow["agreement"] < 1
        assert shadow["performance"] is None  # it was fitted on every loan that has an outcome

        admin.post(f"{MODELS_PATH}/2/promote").raise_for_status()
        assert get_live_version() == 2
        assert get_monitoring_report()["alerts"] == []
        admin.post(f"/admin/products/{PRODUCT}/rollback").raise_for_status()
        assert get_live_version() == 1
        assert get_monitoring_report()["status"] == "alert"
