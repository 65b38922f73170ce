"""Notices: the shipped templates, counter-offers, and text that no later change alters."""

import pytest

from app.errors import InvalidInput
from app.policy import notice_templates
from app.services.decision_log.notices import get_rejection_notice
from app.services.evaluation.policy_changes import set_policy
from tests.support import full_policy
from tests.support.fixtures import train_on_csv

PRODUCT = "instalment"
LENDER = '[lender]\nname = "Example Lender"\naddress = "1 Example Street"\nemail = "credit@lender.example"\n'
REGULATOR = '[regulator]\nname = "Example Agency"\naddress = "2 Example Street"\n'
BUREAU = '[bureau]\nname = "Example Bureau"\naddress = "3 Example Street"\nphone = "555-0100"\n'
BUREAU_SCORE = """\
score = "bureau_score"
score_range = [300, 850]
score_date = "metadata.report.date"
score_factors = ["metadata.report.factors.0", "metadata.report.factors.1", "metadata.report.factors.2"]
"""
US, EU = 'notice_template = "us"\n', 'notice_template = "eu"\n'
OVER_LIMIT = full_policy.STRONG_APPLICATION | {"loan_amount": 9000, "income": 1900, "other_payments": 0}


@pytest.fixture(scope="module")
def installation(create_deployment):
    with create_deployment("sqlite", trained=False) as deployment:
        train_on_csv(deployment, full_policy.simulate_loans_csv(2000), PRODUCT, spec=full_policy.SPEC)
        deployment.server = deployment.start_server("--no-worker")
        yield deployment


@pytest.fixture
def reject(installation):
    """`reject(notice_keys)` saves a policy with those keys, and returns a rejection under it."""

    def reject_application(notice_keys, application=OVER_LIMIT, **envelope):
        toml = notice_keys + full_policy.POLICY + full_policy.OFFER
        installation.server.get_client().put(
            f"/admin/products/{PRODUCT}/policy", content=toml
        ).raise_for_status()
        return installation.server.score(application, **envelope).raise_for_status().json()

    return reject_application


def get_notice(installation, response):
    return (
        installation.server.get_client()
        .get(f"/decisions/{response['decision_id']}/notice")
        .raise_for_status()
        .text
    )


def test_us_notice_has_exact_text(installation, reject):
    """Stored wording is rendered by current code, so this pins the format of each placeholder."""
    metadata = {"report": {"date": "2026-05-04", "factors": ["Short credit history", "Recent inquiries"]}}
    response = reject(
        US + LENDER + REGULATOR + BUREAU + BUREAU_SCORE, metadata=metadata, application_id="$score"
    )
    notice, offer = get_notice(installation, response), response["offer"]
    assert notice.startswith(
        "Example Lender\n1 Example Street\ncredit@lender.example\n\n"
        f"Notice of action taken\nReference: $score\nDate: {response['decided_at'][:10]}\n\n"
    )
    assert f"\n\n1. {response['reasons'][0]['text']}\n\nWe can offer" in notice
    assert f"\n\nLoan amount: {offer['application']['loan_amount']}\n" in notice
    assert "\nAPR: {apr}\nLimit: {limit}\nTier: {tier}\n\n".format(**offer["terms"]) in notice
    assert "\n\nExample Bureau\n3 Example Street\n555-0100\n\nThe agency did not make this decision" in notice
    assert (
        "Your credit score: 800\nDate of the score: 2026-05-04\nScores range from 300 to 850.\n"
        "Key factors that adversely affected your score:\n\n1. Short credit history\n2. Recent inquiries\n\n"
        "The Federal Equal Credit Opportunity Act"
    ) in notice
    assert all(phrase in notice for phrase in ("free copy", "within 60 days", "right to dispute"))
    assert notice.endswith("this creditor is:\n\nExample Agency\n2 Example Street\n")


def test_changed_offer_fields_must_be_positive_numbers(installation, reject):
    path = f"/decisions/{reject('')['decision_id']}/review"

    def approve(**terms):
        body = {"decision": "approve", "reason": "Checked", "terms": terms}
        return installation.server.get_client("officer").post(path, json=body)

    for name in ("loan_amount", "term_months"):
        for value in ("4,000", True, -5, 0):
            assert approve(**{name: value}).json()["errors"][0]["field"] == f"terms.{name}"
    assert approve(loan_amount=4000, term_months=30).json()["final_terms"]["loan_amount"] == 4000


def test_us_notice_omits_special_score_and_absent_offer(installation, reject):
    application = OVER_LIMIT | {"bureau_score": -9, "fraud_flag": True}
    notice = get_notice(installation, reject(US + LENDER + REGULATOR + BUREAU + BUREAU_SCORE, application))
    assert not any(text in notice for text in ("credit score", "We can offer", "\n\n\n"))


def test_eu_notice_states_rights_and_database(installation, reject):
    notice = get_notice(installation, reject(EU + LENDER + BUREAU))
    phrases = (
        "Example Lender",
        "have a person review",
        "explanation",
        "contest",
        "We can offer",
        "Example Bureau",
    )
    assert all(phrase in notice for phrase in phrases)


def test_custom_notice_gains_counter_offer(installation, reject):
    response = reject('notice = "Ref $application_id: $reasons"\n', application_id="A-1")
    notice = get_notice(installation, response)
    assert notice.startswith(f"Ref A-1: 1. {response['reasons'][0]['text']}")
    assert "We can offer" in notice


@pytest.mark.parametrize(
    ("notice_keys", "missing_keys"),
    [
        (US, "lender regulator bureau"),
        (EU, "lender"),
        (
            US + LENDER + REGULATOR + BUREAU,
            "bureau.score bureau.score_range bureau.score_date bureau.score_factors",
        ),
        (US + LENDER + REGULATOR + BUREAU + BUREAU_SCORE.replace('"bureau_score"', '"fico"'), "bureau.score"),
        (EU + 'notice = "$reasons"\n' + LENDER, "notice_template"),
        ('notice = "$lender $reasons"\n', "lender"),
    ],
    ids=["us", "eu", "no score", "unknown field", "two templates", "custom"],
)
def test_policy_without_notice_details_is_refused(installation, notice_keys, missing_keys):
    with pytest.raises(InvalidInput) as raised:
        set_policy(installation.context, PRODUCT, notice_keys + full_policy.POLICY, "test")
    assert [error.field for error in raised.value.errors] == missing_keys.split()


def test_notice_survives_policy_and_shipped_wording_changes(installation, reject, monkeypatch):
    automatic, reviewed = reject(LENDER), reject(LENDER, full_policy.STRONG_APPLICATION)
    review = {"decision": "reject", "reason": "Income not verified"}
    installation.server.get_client().post(
        f"/decisions/{reviewed['decision_id']}/review", json=review
    ).raise_for_status()
    notices = [get_notice(installation, response) for response in (automatic, reviewed)]
    assert all(notice.startswith("Example Lender") for notice in notices)

    reject('notice = "Changed: $reasons"\n')
    monkeypatch.setitem(notice_templates.LETTERS, "plain", "Reworded: $reasons")
    monkeypatch.setattr(notice_templates, "OFFER_PARAGRAPH", "Reworded: $details")
    assert [
        get_rejection_notice(installation.context, response["decision_id"])
        for response in (automatic, reviewed)
    ] == notices
