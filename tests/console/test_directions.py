"""Directions on the page that prepares a training run."""

import json
import tomllib

from tests.support.directed_loans import generate_loans_csv

FORM = {"target": "bad", "values_of": "bad", "bad": "1", "families": "logit"}


def test_prepare_page_shows_and_sets_directions(console_deployment, open_console):
    admin = open_console(console_deployment.server, console_deployment.keys["admin"])
    url = admin.upload_loans(generate_loans_csv(), "directed")
    text = admin.submit_form(url, **FORM, **{"monotone:ratio": "increasing"}).text
    for expected in ("from its name: risk rises", "from the spec: risk rises", "from the data: risk falls"):
        assert f"Direction {expected}" in text
    assert "Not scored: the loans show no effect" in text

    choices = {"monotone": "none", "monotone:ratio": "increasing", "monotone:tenure": "auto"}
    spec_toml = '[fields.tenure]\nmonotone = "increasing"'
    page = admin.submit_form(url, **FORM, **choices, spec=spec_toml, action="train")
    ((request,),) = console_deployment.execute_sql(
        "SELECT request FROM jobs WHERE id = :id", id=page.path.rpartition("/")[2]
    )
    admin.submit_form(f"{page.path}/cancel")
    spec = tomllib.loads(json.loads(request)["order"]["spec"])
    assert spec["monotone"] == "none"
    assert spec["fields"] == {"ratio": {"monotone": "increasing"}, "tenure": {}}
