import json


def test_retrain_passes_monotone_to_job(sqlite_deployment):
    client = sqlite_deployment.start_server("--no-worker").get_client()
    form = {"product": "consumer", "monotone": "none"}
    assert client.post("/admin/retrain", data=form).status_code == 202
    ((request,),) = sqlite_deployment.execute_sql("SELECT request FROM jobs")
    assert json.loads(request)["order"]["options"]["monotone"] == "none"
    response = client.post("/admin/retrain", data=form | {"monotone": "up"})
    assert response.status_code == 422
    assert "monotone" in response.text
