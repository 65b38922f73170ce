"""The built-in rule for an application that an officer rejected: only an officer can approve it again."""

from typing import Any

# A replay compares this with the stored response, so it cannot be reworded.
EARLIER_REJECTION = {
    "code": "earlier_rejection",
    "field": "application_id",
    "text": "An officer rejected this application earlier",
    "points": None,
}


def apply_earlier_rejection(result: dict[str, Any], max_reasons: int) -> None:
    """Update the serialized `result`: refer it or, if it is a rejection, withdraw its offer."""
    if result["decision"] != "reject":
        result["decision"] = "refer"
        result["reasons"] = [EARLIER_REJECTION, *result["reasons"]][:max_reasons]
    elif "offer" in result:
        result["offer"] = None
