import pickle
import stat

import pytest

from app.artifacts.cache import ArtifactCache
from app.artifacts.format import FORMAT_VERSION, load_artifact
from app.errors import DamagedArtifact
from tests.support.deployment import wait_until
from tests.support.fixtures import PRODUCT, VERSIONS


def fetch_model_file(deployment, family):
    query = "SELECT content FROM file_parts JOIN models ON artifact_file = file_id WHERE family = :family"
    return b"".join(row.content for row in deployment.execute_sql(f"{query} ORDER BY part", family=family))


def overwrite_model_file(deployment, family, content):
    file_id_query = "(SELECT artifact_file FROM models WHERE family = :family)"
    deployment.execute_sql(
        f"UPDATE file_parts SET content = :bytes WHERE file_id = {file_id_query}",
        family=family,
        bytes=content,
    )


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_damaged_artifact_never_replaces_live_model(sqlite_deployment, applicants):
    server, logit_content = (
        sqlite_deployment.start_server("--no-worker"),
        fetch_model_file(sqlite_deployment, "logit"),
    )
    overwrite_model_file(sqlite_deployment, "lvq", fetch_model_file(sqlite_deployment, "lvq")[:-50])
    overwrite_model_file(sqlite_deployment, "svm", logit_content)
    for family in ("lvq", "svm"):
        path = f"/admin/products/{PRODUCT}/models/{VERSIONS[family]}/promote"
        response = server.get_client().post(path, json={"force": True, "reason": "A test."})
        assert (response.status_code, response.json()["code"]) == (409, "damaged_artifact")

    sqlite_deployment.execute_sql(
        "UPDATE products SET live_version = :version", version=VERSIONS["svm"]
    )  # by another host
    wait_until(lambda: "model_not_loaded" in server.log_path.read_text())
    assert server.score(applicants[0]).json()["model"] == {"version": VERSIONS["logit"], "family": "logit"}
    assert server.is_ready()


def test_mismatched_cache_file_is_restored_from_database(sqlite_deployment, applicants):
    (sha256,) = sqlite_deployment.execute_sql("SELECT sha256 FROM models WHERE family = 'logit'")[0]
    cache = ArtifactCache(sqlite_deployment.directory / "models")
    cached_path = cache.get_model_path(PRODUCT, VERSIONS["logit"], "logit", sha256)
    cache.write(cached_path, fetch_model_file(sqlite_deployment, "svm"))
    server = sqlite_deployment.start_server("--no-worker")
    assert server.score(applicants[0]).json()["model"]["family"] == "logit"
    assert cached_path.read_bytes() == fetch_model_file(sqlite_deployment, "logit")


def test_loading_runs_no_code(tmp_path):
    class CreatesFileOnLoad:
        def __reduce__(self):
            return (tmp_path / "touched").touch, ()

    with pytest.raises(DamagedArtifact):
        load_artifact(pickle.dumps({"format": FORMAT_VERSION, "model": CreatesFileOnLoad()}))
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize(
    "content",
    [b"", b"amount,term\n", pickle.dumps([1]), pickle.dumps({"format": FORMAT_VERSION, "model": {}})],
)
def test_invalid_content_raises_damaged_artifact(content):
    with pytest.raises(DamagedArtifact, match="not a Lendscore model file"):
        load_artifact(content)


def test_newer_format_is_rejected():
    with pytest.raises(DamagedArtifact, match="Upgrade Lendscore"):
        load_artifact(pickle.dumps({"format": FORMAT_VERSION + 1}))


def test_database_and_cache_are_owner_only(create_deployment):
    with create_deployment("sqlite", trained=False) as deployment:
        assert {path.name: get_mode(path) for path in deployment.directory.iterdir()} == {
            f"lendscore.db{suffix}": 0o600 for suffix in ("", "-wal", "-shm")
        }
        root = deployment.directory / "models"  # as in a fresh clone
        root.mkdir(mode=0o755)
        (root / ".gitkeep").touch(mode=0o600)
        ArtifactCache(root).write(root / PRODUCT / "model", b"model")
        assert not any(get_mode(path) & 0o077 for path in (root, *root.rglob("*")))


def test_nonempty_cache_directory_keeps_mode(tmp_path):
    tmp_path.chmod(0o755)
    (tmp_path / "notes.txt").touch()
    ArtifactCache(tmp_path).write(tmp_path / PRODUCT / "model", b"model")
    assert (get_mode(tmp_path), get_mode(tmp_path / PRODUCT)) == (0o755, 0o700)
