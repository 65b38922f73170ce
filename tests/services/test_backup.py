import shutil
import stat
import subprocess

import pytest

from app.errors import Conflict, NotFound
from app.services.backup import back_up_database
from tests.support.deployment import Installation
from tests.support.traffic import TrafficGenerator


def back_up_and_restore_sqlite(deployment, target_directory, _):
    deployment.run_cli("records", "backup", "backup.db")
    assert stat.S_IMODE((deployment.directory / "backup.db").stat().st_mode) == 0o600
    shutil.copy(deployment.directory / "backup.db", target_directory / "lendscore.db")
    return Installation(target_directory, keys=deployment.keys)


def back_up_and_restore_postgresql(deployment, target_directory, request):
    postgres = request.getfixturevalue("postgres")
    dump_path, url = target_directory / "lendscore.dump_path", postgres.create_database()
    for program, *options in (
        ("pg_dump", "--format=custom", "--file", dump_path, deployment.database_url),
        ("pg_restore", "--single-transaction", "--no-owner", "--dbname", url, dump_path),
    ):
        subprocess.run([postgres.binary_directory / program, *options], check=True)
    return Installation(target_directory, url, deployment.keys)


def test_backup_under_load_restores_and_replays(deployment, applicants, tmp_path, request):
    server = deployment.start_server("--no-worker")
    earlier_decisions = server.score_batch(
        [{"application": application, "borrower_id": "C-1"} for application in applicants[:40]]
    )
    back_up_and_restore = (
        back_up_and_restore_sqlite
        if deployment.context.database.is_sqlite
        else back_up_and_restore_postgresql
    )
    with TrafficGenerator(server.port, deployment.keys["scorer"], applicants, client_count=1) as traffic:
        traffic.wait_for_responses(5)
        restored_deployment = back_up_and_restore(deployment, tmp_path, request)
    assert set(traffic.statuses) == {200}

    with restored_deployment, restored_deployment.run_server("--no-worker") as restored_server:
        for decision in earlier_decisions:
            replay = restored_server.get_client().post(f"/decisions/{decision['decision_id']}/replay").json()
            assert (replay["matches"], replay["original"]) == (True, decision)
        key, response_text = next(iter(traffic.responses.items()))
        assert restored_server.score(applicants[0], key=key).text == response_text
        assert restored_server.score(applicants[1]).status_code == 200


def test_backup_rejects_empty_database_and_existing_target(tmp_path):
    with Installation(tmp_path) as deployment:
        with pytest.raises(NotFound, match="empty"):
            back_up_database(deployment.context, tmp_path / "backup.db", "test")
        with pytest.raises(Conflict, match="exists"):
            back_up_database(deployment.context, tmp_path / "lendscore.db", "test")
