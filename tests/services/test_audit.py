"""Filtering the audit trail."""

import itertools
from datetime import UTC, datetime, timedelta

import pytest

from app.services.audit import AuditFilters, list_audit_entries, list_filter_choices
from app.storage.audit import audit_trail
from tests.console.client import ConsoleClient
from tests.support.fixtures import DATABASES

FILTER_VALUES = {
    "actor": "O'Brien",
    "action": "model.promote",
    "product": "cars",
    "since": "2020-01-03",
    "until": "2020-01-20",
}


@pytest.fixture(scope="module", params=DATABASES)
def audit_deployment(request, create_deployment):
    events = [
        {
            "at": datetime(2020, 1, 1, tzinfo=UTC) + timedelta(hours=12 * (index // 4)),
            "actor": ("O'Brien", "cli:root")[index % 2],
            "action": ("model.promote", "policy.set", "key.create")[index % 3],
            "product": ("cars", "cars", "homes", "cars", None)[index % 5],
            "detail": {},
        }
        for index in range(200)
    ]
    with create_deployment(request.param, trained=False) as deployment:
        with deployment.context.database.write() as connection:
            connection.execute(audit_trail.insert(), events)
        yield deployment


def list_expected_entries(context, filters):
    def is_match(entry):
        has_values = all(
            filters.get(name, entry[name]) == entry[name] for name in ("actor", "action", "product")
        )
        return has_values and filters.get("since", "0") <= entry["at"][:10] <= filters.get("until", "9")

    entries = filter(is_match, list_audit_entries(context, limit=1000)["entries"])
    return sorted(entries, key=lambda entry: (entry["at"], entry["id"]), reverse=True)


def test_every_filter_combination_pages_through_its_matches(audit_deployment):
    context = audit_deployment.context
    for is_used in itertools.product((False, True), repeat=len(FILTER_VALUES)):
        filters = dict(itertools.compress(FILTER_VALUES.items(), is_used))
        page = list_audit_entries(context, AuditFilters(**filters), limit=15)
        entries = page["entries"]
        while page["next_cursor"]:
            page = list_audit_entries(context, AuditFilters(**filters), page["next_cursor"], limit=15)
            entries += page["entries"]
        assert entries == list_expected_entries(context, filters) != [], filters


def test_filter_choices_are_distinct_values(audit_deployment):
    choices = list_filter_choices(audit_deployment.context)
    assert sorted(choices["actors"]) == ["O'Brien", "cli:root", "test"]
    assert choices["actions"] == ["key.create", "model.promote", "policy.set"]


@pytest.mark.parametrize("audit_deployment", ["sqlite"], indirect=True)
def test_api_cli_and_console_apply_same_filters(audit_deployment):
    expected_entries = list_expected_entries(audit_deployment.context, FILTER_VALUES)
    options = (f"--{name}={value}" for name, value in FILTER_VALUES.items())
    assert audit_deployment.run_cli_json("audit", *options)["entries"] == expected_entries
    server = audit_deployment.start_server("--no-worker")
    assert server.get_client().get("/admin/audit", params=FILTER_VALUES).json()["entries"] == expected_entries
    for parameters in ({"since": "never"}, {"actor": "\0"}, {"since": "2020-01-02", "until": "2020-01-01"}):
        assert server.get_client().get("/admin/audit", params=parameters).status_code == 422
    with ConsoleClient(server) as analyst:
        analyst.sign_in(audit_deployment.keys["analyst"])
        query = "actor=O'Brien&action=model.promote&only_product=cars&since=2020-01-03&until=2020-01-20"
        assert len(analyst.open_page(f"/console/audit?{query}").find_all("tr")) == len(expected_entries) + 1
        assert "valid date" in analyst.open_page("/console/audit?since=never").text
        assert any(
            "since=2020-01-02" in link for link in analyst.open_page("/console/audit?since=2020-01-02").links
        )
