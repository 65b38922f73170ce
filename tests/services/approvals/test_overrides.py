"""Overriding the rejection of one's own application."""

from app.services.approvals.requirement import set_requirement
from app.services.auth.api_keys import create_key
from app.services.evaluation.policy_changes import set_policy
from tests.support.fixtures import PRODUCT

POLICY = """
cutoff.score = 1
rules = [
  { code = "large", action = "reject", reason = "Too large", when = "loan_amount = 9000" },
  { code = "check", action = "refer", reason = "Needs a check", when = "loan_amount = 8000" },
]
"""


def test_submitter_cannot_override_rejection(deployment, applicants):
    context = deployment.context
    deployment.keys["second"] = create_key(context, "second", "admin", "cli:test")
    set_policy(context, PRODUCT, POLICY, "admin")
    server = deployment.start_server("--no-worker")

    def submit_application(application_id, loan_amount, role="officer"):
        application = applicants[0] | {"loan_amount": loan_amount}
        return server.score(application, role=role, application_id=application_id).json()["decision_id"]

    def submit_review(decision_id, role="officer", decision="approve"):
        review = {"decision": decision, "reason": "Checked"}
        result = server.get_client(role).post(f"/decisions/{decision_id}/review", json=review).json()
        return result.get("final_decision") or result["code"]

    assert submit_review(submit_application("not-required", 9000)) == "approve"
    set_requirement(context, PRODUCT, True, "admin")
    own_id = submit_application("own", 9000)
    assert (submit_review(own_id), submit_review(own_id, "second")) == ("own_application", "approve")
    assert submit_review(submit_application("other", 9000, "scorer")) == "approve"

    submit_application("corrected", 9000, "scorer")
    assert submit_review(submit_application("corrected", 8000)) == "own_application"
    submit_application("resubmitted", 9000)
    assert submit_review(submit_application("resubmitted", 9000, "scorer")) == "own_application"

    referral_id = submit_application("referred", 8000)
    assert submit_review(referral_id) == "approve"
    assert submit_review(referral_id, "second", "reject") == "reject"
    assert submit_review(referral_id) == "own_application"
