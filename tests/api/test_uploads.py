import json
import resource

import psutil
import pytest

from app.simulation.portfolio import loans_csv
from tests.support.expanding_files import build_flag_parquet, build_stray_cell_workbook
from tests.support.fixtures import PRODUCT

BACKTEST_PATH = f"/admin/products/{PRODUCT}/backtest"


@pytest.fixture(scope="module")
def server(create_deployment):
    with create_deployment() as deployment:
        yield deployment.start_server("--no-worker")


@pytest.mark.parametrize("path", ["/outcomes", BACKTEST_PATH])
def test_stray_cell_is_refused_with_its_address(server, path):
    response = server.get_client().post(path, files={"file": build_stray_cell_workbook()})
    assert (response.status_code, "column HA and row 1,048,576" in response.text) == (413, True)


def test_expanding_parquet_is_refused(server):
    response = server.get_client().post("/outcomes", files={"file": build_flag_parquet(1_000_000, 100)})
    assert (response.status_code, "200 times its size" in response.text) == (413, True)


def test_server_loads_no_file_reader(server):
    client = server.get_client()
    client.post("/outcomes", files={"file": b"application_id,bad\nA-1,1\n"}).raise_for_status()
    client.post(BACKTEST_PATH, files={"file": loans_csv(50, seed=5)}).raise_for_status()
    libraries = " ".join(mapping.path for mapping in psutil.Process(server.process.pid).memory_maps())
    assert [name for name in ("numpy", "polars", "fastexcel", "pyreadstat") if name in libraries] == ["numpy"]


@pytest.mark.parametrize(
    ("path", "key", "status"), [("/score/batch", "requests", 413), ("/outcomes", "outcomes", 422)]
)
@pytest.mark.parametrize("template", [b"[%b{}]", b"[%bNaN]", b"[[%b{}]]"])
def test_body_of_empty_objects_is_refused(server, path, key, status, template):
    body = b'{"%b":%b}' % (key.encode(), template % (b"{}," * 400_000))
    response = server.get_client().post(path, content=body)
    assert (response.status_code, "at most" in response.text) == (status, True)


def test_long_outcome_list_is_recorded(server):
    outcomes = [{"application_id": f"A-{index}", "bad": True, "taken_up": True} for index in range(13_000)]
    response = server.get_client().post(
        "/outcomes", content=json.dumps({"outcomes": outcomes, "product": PRODUCT})
    )
    assert response.json()["received"] == 13_000


def test_form_text_is_limited(server):
    fields = {"product": PRODUCT, "set": ["x" * 1_000_000] * 9}
    assert server.get_client().post("/admin/retrain", data=fields, files={"file": b"a"}).status_code == 413


@pytest.mark.parametrize("path", ["/outcomes", "/admin/retrain"])
def test_full_temporary_directory_is_named(server, path):
    original_limits = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (1_500_000, original_limits[1]))
    try:
        response = server.get_client().post(path, files={"file": b"x" * 3_000_000})
    finally:
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, original_limits)
    assert (response.status_code, response.json()["code"]) == (503, "temporary_directory_full")
