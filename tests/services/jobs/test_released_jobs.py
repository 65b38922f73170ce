"""Jobs stored by release 0.1.0. `released_job.json` has a request and a result that it wrote."""

import json
from pathlib import Path

from app.services.jobs import job_queue, leases
from app.services.jobs.runner import run_job
from app.services.training.schemas import TrainingOrder
from app.simulation.portfolio import loans_csv
from app.storage import jobs
from tests.support.fixtures import PRODUCT

RELEASED_JOB = json.loads(Path(__file__).with_name("released_job.json").read_text())


def add_released_job(context, **file_ids):
    with context.database.write() as connection:
        return jobs.add_job(connection, PRODUCT, RELEASED_JOB["request"] | file_ids, "test")


def test_stored_request_keys_are_pinned(sqlite_deployment):
    job_queue.enqueue_job(sqlite_deployment.context, TrainingOrder(product=PRODUCT), "test", "a", "b")
    ((request,),) = sqlite_deployment.execute_sql("SELECT request FROM jobs")
    assert json.loads(request) == {
        "order": {
            "product": PRODUCT,
            "spec": None,
            "options": {},
            "families": [],
            "settings": [],
            "seed": 0,
            "logged_rejects": False,
        },
        "file": "a",
        "rejects": "b",
    }


def test_released_queued_job_runs(deployment):
    context = deployment.context
    job_id = add_released_job(
        context,
        file=job_queue.store_upload(context, "loans.csv", loans_csv(800, seed=2)),
        rejects=job_queue.store_upload(context, "rejects.csv", loans_csv(100, seed=3)),
    )
    run_job(context, leases.claim_job(context))
    job = job_queue.get_job(context, job_id)
    assert (job["status"], job["error"]) == ("succeeded", None)
    assert (job["result"]["rows"], job["result"]["rejects"]["rejects"]) == (800, 100)
    assert [model["family"] for model in job["result"]["models"]] == ["logit"]

    response = deployment.start_server("--no-worker").get_client().get(f"/admin/jobs/{job_id}")
    assert json.dumps(response.json(), sort_keys=True) == json.dumps(job, sort_keys=True)


def test_released_result_is_served_unchanged(sqlite_deployment):
    context = sqlite_deployment.context
    job_id = add_released_job(context)
    lease = leases.claim_job(context)
    with context.database.write() as connection:
        leases.finish_job(connection, lease, "succeeded", progress=1, result=RELEASED_JOB["result"])
    client = sqlite_deployment.start_server("--no-worker").get_client()
    expected = json.dumps(RELEASED_JOB["result"], sort_keys=True)  # as text, to distinguish 1 from 1.0
    for job in (client.get(f"/admin/jobs/{job_id}").json(), *client.get("/admin/jobs").json()["jobs"]):
        assert json.dumps(job["result"], sort_keys=True) == expected
