from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta

import psutil
import pytest

from app.clock import get_current_time
from app.errors import Conflict
from app.services.jobs import job_queue, leases
from app.services.jobs.runner import run_job
from app.services.registry.versions import list_models
from app.services.training.schemas import TrainingOrder
from app.storage import jobs
from app.worker.loop import run_worker_thread
from tests.support.deployment import wait_until
from tests.support.fixtures import PRODUCT


def enqueue_job(context, product=PRODUCT, file_id=None, **overrides):
    order = TrainingOrder(product=product, **{"families": ("logit",)} | overrides)
    return job_queue.enqueue_job(context, order, "test", file_id)["job_id"]


def list_versions(context):
    return [model["version"] for model in list_models(context, PRODUCT)["models"]]


def update_all_jobs(context, **changes):
    with context.database.write() as connection:
        connection.execute(jobs.jobs.update().values(changes))


def expire_leases(context):
    """Expire every lease without waiting for `LEASE_DURATION`."""
    update_all_jobs(context, leased_until=get_current_time() - timedelta(seconds=1))


def test_killed_worker_job_is_retried(deployment):
    context = deployment.context
    job_id = enqueue_job(context)
    worker, _ = deployment.start_cli("worker")
    wait_until(lambda: job_queue.get_job(context, job_id)["progress"] > 0, 200)
    children = psutil.Process(worker.pid).children()
    for child in children:
        child.suspend()  # prevent it from finishing before the worker is killed
    worker.kill()
    worker.wait()
    for child in children:
        child.resume()
    wait_until(
        lambda: not any(child.is_running() and child.status() != psutil.STATUS_ZOMBIE for child in children)
    )
    assert (job_queue.get_job(context, job_id)["status"], list_versions(context)) == ("running", [1, 2, 3])

    deployment.start_cli("worker")
    wait_until(lambda: job_queue.get_job(context, job_id)["finished_at"], 200)
    job = job_queue.get_job(context, job_id)
    assert (job["status"], job["attempt"], job["progress"]) == ("succeeded", 2, 1)
    assert (list_versions(context), job["result"]["champion"], job["result"]["live"]) == ([1, 2, 3, 4], 4, 1)


def test_jobs_run_one_at_a_time_per_product(deployment):
    context = deployment.context
    first_id, second_id, other_product_id = (
        enqueue_job(context),
        enqueue_job(context),
        enqueue_job(context, "other"),
    )
    with ThreadPoolExecutor(6) as executor:
        claimed_leases = [lease for lease in executor.map(leases.claim_job, [context] * 6) if lease]
    assert sorted(lease.job_id for lease in claimed_leases) == sorted([first_id, other_product_id])
    job_queue.cancel_job(context, first_id, "test")
    assert leases.claim_job(context).job_id == second_id


def test_lost_lease_stores_nothing(sqlite_deployment):
    context = sqlite_deployment.context
    job_id = enqueue_job(context)
    stale_lease = leases.claim_job(context)
    assert leases.claim_job(context) is None
    expire_leases(context)
    current_lease = leases.claim_job(context)
    run_job(context, stale_lease)
    job_queue.cancel_job(context, job_id, "test")
    run_job(context, current_lease)
    assert (job_queue.get_job(context, job_id)["status"], list_versions(context)) == ("cancelled", [1, 2, 3])


def test_cancel_stops_training_process(sqlite_deployment):
    context = sqlite_deployment.context
    job_id = enqueue_job(context, families=())
    _, log_path = sqlite_deployment.start_cli("worker")
    wait_until(lambda: job_queue.get_job(context, job_id)["status"] == "running")
    job_queue.cancel_job(context, job_id, "test")
    wait_until(lambda: "job_ended" in log_path.read_text())
    assert list_versions(context) == [1, 2, 3]
    with pytest.raises(Conflict):
        job_queue.cancel_job(context, job_id, "test")


def test_job_with_stored_versions_is_not_cancelled_or_retrained(sqlite_deployment):
    context = sqlite_deployment.context
    job_id = enqueue_job(context)
    leases.claim_job(context)
    update_all_jobs(context, result={"product": PRODUCT, "champion": 3})
    with pytest.raises(Conflict):
        job_queue.cancel_job(context, job_id, "test")
    expire_leases(context)
    run_job(context, leases.claim_job(context))
    job = job_queue.get_job(context, job_id)
    assert (job["status"], job["result"]["assessment"]["version"], list_versions(context)) == (
        "succeeded",
        3,
        [1, 2, 3],
    )


def test_failed_job_reports_cause(sqlite_deployment):
    context = sqlite_deployment.context
    unreadable_job_id = enqueue_job(
        context, file_id=job_queue.store_upload(context, "loans.csv", b"a,b\n1,2\n3,4\n")
    )
    run_job(context, leases.claim_job(context))
    job = job_queue.get_job(context, unreadable_job_id)
    assert (job["status"], "no column 'bad'" in job["error"]) == ("failed", True)

    crashing_job_id = enqueue_job(context)
    while leases.claim_job(context):
        expire_leases(context)
    job = job_queue.get_job(context, crashing_job_id)
    assert (job["status"], "stopped 3 times" in job["error"]) == ("failed", True)


def test_clean_stop_uses_no_attempt(sqlite_deployment):
    context = sqlite_deployment.context
    job_id = enqueue_job(context, families=())
    with run_worker_thread(context):
        wait_until(lambda: job_queue.get_job(context, job_id)["status"] == "running")
    job = job_queue.get_job(context, job_id)
    assert (job["status"], job["attempt"]) == ("queued", 0)


def test_killed_job_reports_signal(sqlite_deployment, monkeypatch):
    context = sqlite_deployment.context
    job_id = enqueue_job(context)
    monkeypatch.setattr(leases, "MAX_ATTEMPTS", 1)
    other_children = set(psutil.Process().children())
    with run_worker_thread(context):
        (child,) = wait_until(lambda: set(psutil.Process().children()) - other_children)
        child.kill()
        wait_until(lambda: job_queue.get_job(context, job_id)["finished_at"])
    assert "terminated by SIGKILL" in job_queue.get_job(context, job_id)["error"]


def test_job_above_memory_limit_fails_at_once(sqlite_deployment):
    context = sqlite_deployment.context
    job_id = enqueue_job(context)
    with run_worker_thread(
        replace(context, settings=context.settings.model_copy(update={"max_child_memory_mb": 30}))
    ):
        wait_until(lambda: job_queue.get_job(context, job_id)["finished_at"])
    job = job_queue.get_job(context, job_id)
    assert (job["status"], job["attempt"], "more than 30 MB" in job["error"]) == ("failed", 1, True)


def test_stored_error_keeps_no_cell_value(sqlite_deployment):
    context = sqlite_deployment.context
    content = b"income,status\n" + b"1,late\n2,paid\n" * 30 + b"3,Rock 'n' Roll Ltd\n"
    file_id = job_queue.store_upload(context, "loans.csv", content)
    job_id = enqueue_job(context, "other", file_id, options={"target": "status", "bad": ["late"]})
    run_job(context, leases.claim_job(context))
    error = job_queue.get_job(context, job_id)["error"]
    assert "values: [value withheld] (30) and rare values (1), the rarest first in row 62" in error
