"""Back-tests: the baseline, hit counts, absent inputs and the list of swaps."""

import csv
import io
from datetime import date

import pytest

from app.errors import Conflict, InvalidInput
from app.services.evaluation.backtest import compute_backtest
from app.services.evaluation.policy_changes import set_policy
from app.services.evaluation.schemas import BacktestRequest
from app.services.registry.loading import load_decision_engine
from app.services.registry.policies import get_cutoff_table
from app.simulation.portfolio import loans_csv
from benchmarks.log_seeding import seed_decisions
from tests.support.fixtures import PRODUCT

CUTOFF = "[cutoff]\nscore = 530\n"
TERMS = '[[terms]]\nwhen = "score >= 570"\napr = 7\n[[terms]]\napr = 15\n'
OFFER = '[offer]\namount = { field = "loan_amount", lowest = 1000, step = 1000 }\n'
INPUTS = """\
[inputs]
fraud_flag = { type = "boolean", required = true }
channel = { type = "category", levels = ["web", "broker"] }
verified_income = { type = "number" }
"""


def format_rule(code, when):
    return f'[[rules]]\ncode = "{code}"\naction = "reject"\nreason = "Reason"\nwhen = "{when}"\n'


NEW_INPUT_POLICY = (
    INPUTS
    + CUTOFF
    + "[[cutoff.segments]]\nwhen = \"channel = 'broker'\"\nscore = 600\n"
    + '[[terms]]\nwhen = "channel = \'web\'"\napr = 7\nlimit = 1\n[[terms]]\napr = 15\nlimit = "9 * verified_income"\n'
    + format_rule("fraud", "fraud_flag")
    + format_rule("unverified", "verified_income is null")
    + format_rule("over_limit", "loan_amount > terms.limit")
    + format_rule("usury", "terms.apr > 30")
    + OFFER
)


def run_backtest(deployment, policy=None, file=None, **options):
    return compute_backtest(deployment.context, PRODUCT, BacktestRequest(policy=policy, **options), file)


def test_unchanged_policy_has_no_swaps_after_cutoff_change(deployment):
    seed_decisions(deployment.context, PRODUCT, 200, days=0)
    set_policy(deployment.context, PRODUCT, "cutoff.score = 580", "test", force_reason="Stricter")
    assert run_backtest(deployment)["swaps"] == 0
    assert run_backtest(deployment, baseline="logged")["swaps"] > 0


def test_counts_and_swaps_equal_live_decisions(sqlite_deployment, applicants):
    server, applications = sqlite_deployment.start_server("--no-worker"), applicants[:150]
    requests = [{"application": value, "application_id": f"A-{i}"} for i, value in enumerate(applications)]
    admin, path = server.get_client(), f"/admin/products/{PRODUCT}"
    admin.put(f"{path}/policy", content=CUTOFF + TERMS).raise_for_status()
    old_results = server.score_batch(requests)
    toml = CUTOFF + '[[cutoff.segments]]\nwhen = "term_months > 48"\nscore = 560\n'
    toml += TERMS.replace("570", "590") + format_rule("large", "loan_amount > 15000")
    toml += format_rule("huge", "loan_amount > 1000000000") + OFFER
    result = admin.post(f"{path}/backtest", data={"policy": toml}).json()
    swaps_csv = admin.post(f"{path}/backtest", data={"policy": toml, "swaps": True}).text
    admin.put(f"{path}/policy", json={"toml": toml, "force": True, "reason": "Test"}).raise_for_status()
    pairs = list(zip(old_results, server.score_batch(requests), strict=True))

    expected_swaps = {
        (old["application_id"], old["decision"], new["decision"], str(new["score"]))
        for old, new in pairs
        if old["decision"] != new["decision"]
    }
    rows = list(csv.DictReader(io.StringIO(swaps_csv)))
    assert {
        (row["application_id"], row["was"], row["would_be"], row["score"]) for row in rows
    } == expected_swaps
    assert result["swaps"] == len(rows) > 0
    assert [(rule["code"], rule["hits"], rule["status"]) for rule in result["rules"][1:]] == [
        ("large", sum(value["loan_amount"] > 15000 for value in applications), "fired"),
        ("huge", 0, "never_fired"),
    ]
    segment_count = sum(new["cutoff"] == 560 for _, new in pairs)
    assert [row["hits"] for row in result["segments"]] == [segment_count, 150 - segment_count]
    assert result["terms_rows"][0]["hits"] == sum(new["score"] >= 590 for _, new in pairs)
    assert result["offers"] == {"was": 0, "would_be": sum(bool(new.get("offer")) for _, new in pairs)}
    changes = [old["terms"] != new["terms"] for old, new in pairs if "terms" in old and "terms" in new]
    assert result["terms_changes"] == sum(changes) > 0


@pytest.mark.parametrize("source", ["log", "file", "holdout"])
def test_absent_inputs_are_reported_and_swap_nothing(sqlite_deployment, source):
    set_policy(sqlite_deployment.context, PRODUCT, CUTOFF, "test")
    seed_decisions(sqlite_deployment.context, PRODUCT, 100, days=0)
    options = {"file": loans_csv(100, seed=5)} if source == "file" else {"source": source}
    result = run_backtest(sqlite_deployment, NEW_INPUT_POLICY, **options)
    assert (result["swaps"], result["absent_inputs"]) == (0, ["fraud_flag", "channel", "verified_income"])
    assert result["approval_rate"]["would_be"] > 0.5
    assert [rule["status"] for rule in result["rules"][1:]] == [*["not_evaluated"] * 3, "never_fired"]
    assert [row["status"] for row in result["segments"]] == ["not_evaluated", "fired"]
    assert "'fraud_flag'" in result["notes"][0]


def test_gate_allows_new_input_and_still_checks_the_cutoff(sqlite_deployment):
    context = sqlite_deployment.context
    set_policy(context, PRODUCT, CUTOFF + format_rule("over_limit", "loan_amount > 5000"), "test")
    seed_decisions(context, PRODUCT, 100, days=0)
    for _ in range(2):  # before and after the inputs are live
        with pytest.raises(Conflict, match="approval rate"):
            set_policy(context, PRODUCT, NEW_INPUT_POLICY.replace("530", "900"), "test")
        assert not set_policy(context, PRODUCT, NEW_INPUT_POLICY, "test")["forced"]


def test_invalid_applications_are_counted_with_their_error(sqlite_deployment, applicants):
    set_policy(sqlite_deployment.context, PRODUCT, INPUTS, "test")
    server = sqlite_deployment.start_server("--no-worker")
    server.score(applicants[0] | {"fraud_flag": False}).raise_for_status()
    assert run_backtest(sqlite_deployment, CUTOFF)["groups"][0]["would_be"] != "error"
    result = run_backtest(sqlite_deployment, INPUTS.replace('"number"', '"number", required = true'))
    assert result["groups"][0]["would_be"] == "error"
    assert result["notes"] == ["1 of 1 applications would be invalid: verified_income is required."]


def test_cli_lists_holdout_swaps_with_outcomes(sqlite_deployment):
    cutoff = load_decision_engine(sqlite_deployment.context, PRODUCT).cutoff
    toml = f"cutoff.score = {cutoff + 20}\n" + format_rule("future", "today > date '2026-01-01'")
    (sqlite_deployment.directory / "policy.toml").write_text(toml)
    arguments = "--product", PRODUCT, "policy.toml", "--holdout", "--swaps", "swaps.csv"
    assert "never fired" in sqlite_deployment.run_cli("policy", "backtest", *arguments).stdout
    rows = list(csv.DictReader(io.StringIO((sqlite_deployment.directory / "swaps.csv").read_text())))
    assert {row["bad"] for row in rows} == {"0", "1"}
    assert all(row["application_id"].startswith("L") for row in rows)
    assert all(int(row["score"]) in range(cutoff, cutoff + 20) for row in rows if row["would_be"] == "reject")
    with pytest.raises(InvalidInput, match="baseline"):
        run_backtest(sqlite_deployment, source="holdout", baseline="logged")


def test_file_backtest_uses_given_today(deployment):
    policy, loans = format_rule("expired", "today > '2020-01-31'"), loans_csv(20, seed=5)
    results = [run_backtest(deployment, policy, loans, today=day) for day in (date(2020, 1, 31), None)]
    assert [result["rules"][-1]["hits"] for result in results] == [0, 20]
    with pytest.raises(InvalidInput, match="today: applies only to a file"):
        run_backtest(deployment, policy, today=date(2020, 1, 31))


def test_cutoff_table_has_each_segment_cutoff(sqlite_deployment):
    set_policy(sqlite_deployment.context, PRODUCT, NEW_INPUT_POLICY.replace("600", "990"), "test")
    table = get_cutoff_table(sqlite_deployment.context, PRODUCT)
    assert table["segments"] == [{"when": "channel = 'broker'", "cutoff": 990}]
    assert (table["cutoffs"][-1]["cutoff"], table["cutoffs"][-1]["approval_rate"]) == (990, 0)
