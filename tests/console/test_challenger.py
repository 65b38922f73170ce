from benchmarks.log_seeding import seed_decisions
from tests.support.fixtures import PRODUCT


def test_admin_forces_reads_and_stops_challenger(sqlite_deployment, open_console):
    seed_decisions(sqlite_deployment.context, PRODUCT, 120, days=0)
    console = open_console(sqlite_deployment.start_server("--no-worker"), sqlite_deployment.keys["admin"])
    form = {"version": "1", "policy": "[cutoff]\nscore = 900", "share": "0.5"}
    assert "0.5" in console.submit_form("/console/challenger", **form | {"share": "10"}).text
    assert "Start it although a gate fails" in console.submit_form("/console/challenger", **form).text
    page = console.submit_form("/console/challenger", **form, force="true", reason="A trial.")
    assert "It is too early to tell" in page.text
    seed_decisions(sqlite_deployment.context, PRODUCT, 200, days=0, prefix="C")
    assert "The challenger has lower approval rates" in console.open_page("/console/challenger").text
    history_links = console.open_page("/console/policy/versions").links
    assert all(console.get(link).is_success for link in history_links if "/policy/versions/" in link)
    assert "stopped on" in console.submit_form("/console/challenger/stop").text
