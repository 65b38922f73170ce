"""The rejection notice of a logged decision.

An officer's notice is stored with the review. An automatic one is a function of the stored response and
of the wording stored with its policy version, so no change here may alter the text that those give.
"""

from collections.abc import Mapping
from string import Template

from app.errors import Conflict, NotFound
from app.policy.earlier_review import EARLIER_REJECTION
from app.policy.notice import METADATA_PREFIX, format_numbered_list, render_notice
from app.policy.schemas import Policy
from app.schema.parsing import normalise_name
from app.schema.sent_values import SentValues
from app.scoring.results import MAX_REASONS, Offer
from app.services.auth.principal import Principal
from app.services.context import Context
from app.services.decision_log.schemas import LoggedDecision
from app.services.decision_log.search import get_decision
from app.services.registry.loading import load_model, load_policy
from app.storage import decisions, registry

_NOT_SUPPLIED = "Not supplied"


def format_term_name(name: str) -> str:
    return "APR" if name.lower() == "apr" else name[:1].upper() + name[1:].replace("_", " ")


def _format_offer_value(value: object) -> object:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:.4f}".rstrip("0").rstrip(".") if isinstance(value, float) else value


def _render_offer(
    context: Context, decision: LoggedDecision, policy: Policy, offer: Offer, template: str
) -> str:
    """List the amount, the term and the terms. A recomputed field is no part of what the applicant accepts."""
    schema = load_model(context, decision["product"], decision["model"]["version"]).model.schema
    titles = {field.name: field.title for field in schema.fields}
    offered_keys = set(map(normalise_name, policy.offer_field_names))
    details = [
        *(
            (titles.get(name) or format_term_name(name), value)
            for name, value in offer["application"].items()
            if normalise_name(name) in offered_keys
        ),
        *((format_term_name(name), value) for name, value in offer.get("terms", {}).items()),
    ]
    lines = (f"{title}: {_format_offer_value(value)}" for title, value in details if value is not None)
    return Template(template).substitute(details="\n".join(lines))


def _render_bureau_score(decision: LoggedDecision, policy: Policy, template: str) -> str:
    """Return "" if the request had no score, or a special code outside `score_range`."""
    bureau = policy.bureau
    if not (bureau and bureau.uses_score and bureau.score and bureau.score_range):
        return ""
    application = SentValues(decision["application"], policy.sources)
    metadata = SentValues(decision.get("metadata", {}), {})

    def find_value(name: str) -> object:
        is_metadata = name.startswith(METADATA_PREFIX)
        return (metadata if is_metadata else application).find_value(name.removeprefix(METADATA_PREFIX))

    lowest, highest = bureau.score_range
    try:
        score = float(str(find_value(bureau.score)))
    except ValueError:
        return ""
    if not lowest <= score <= highest:
        return ""
    factors = list(filter(None, map(find_value, bureau.score_factors or ())))
    return Template(template).substitute(
        score=f"{score:g}",
        date=(bureau.score_date and find_value(bureau.score_date)) or _NOT_SUPPLIED,
        lowest=lowest,
        highest=highest,
        factors=format_numbered_list(factors) or _NOT_SUPPLIED,
    )


def render_rejection_notice(
    context: Context, decision: LoggedDecision, timestamp: str, officer_reason: str | None = None
) -> str:
    """Render the notice of the automatic rejection or, with `officer_reason` listed first, of an officer's."""
    product, version = decision["product"], decision["policy_version"]
    policy = load_policy(context, product, version)
    with context.database.read() as connection:
        wording = registry.get_policy(connection, product, version).notice_wording
    reasons = [reason["text"] for reason in decision["reasons"] if reason != EARLIER_REJECTION]
    if officer_reason:
        reasons = [officer_reason, *reasons[: MAX_REASONS - 1]]
    if policy.format > 1:
        reasons = list(dict.fromkeys(reasons))  # one missing value can give several rules the same text
    offer = None if officer_reason else decision.get("offer")
    contacts: Mapping[str, str] = {
        key: contact.format_lines() for key, contact in policy.contacts.items() if contact
    }
    return render_notice(
        wording["letter"],
        reasons,
        date=timestamp[:10],
        application_id=decision["application_id"],
        product=product,
        score=decision["score"],
        cutoff=decision["cutoff"],
        offer=_render_offer(context, decision, policy, offer, wording["offer"]) if offer else "",
        bureau_score=_render_bureau_score(decision, policy, wording["bureau_score"]),
        **contacts,
    )


def get_rejection_notice(
    context: Context, decision_id: str, principal: Principal | None = None, review_number: int | None = None
) -> str:
    """Return the notice as of review `review_number`: by default the latest, and 0 for the automatic decision.

    If the decision is replaced, a line that says so precedes the unchanged text.
    """
    decision = get_decision(context, decision_id, principal)
    reviews = decision["reviews"][:review_number]
    if len(reviews) < (review_number or 0):
        raise NotFound(f"This decision has no review {review_number}.", code="unknown_review")
    if (reviews[-1] if reviews else decision)["decision"] != "reject":
        raise Conflict("Only a rejection has a notice.", code="not_rejected")
    text = None
    if reviews:
        with context.database.read() as connection:
            text = decisions.list_reviews(connection, [decision_id])[len(reviews) - 1].notice
    if text is None and decision["decision"] == "reject":  # release 0.1.0 ignored the reviews of a rejection
        text = render_rejection_notice(context, decision, decision["decided_at"])
    elif text is None:
        text = render_rejection_notice(context, decision, reviews[-1]["reviewed_at"], reviews[-1]["reason"])
    if standing_id := decision["superseded_by"]:
        return f"This decision was replaced by a later decision on the application ({standing_id}).\n\n{text}"
    return text
