"""The application as the peers see it."""

import json
from pathlib import Path

from pydantic import BaseModel, create_model

FIELDS = json.loads(Path("fields.json").read_text())
NUMBERS, LEVELS = FIELDS["numbers"], FIELDS["levels"]
Application = create_model(
    "Application", **dict.fromkeys(NUMBERS, (float | None, None)), **dict.fromkeys(LEVELS, (str | None, None))
)


class ScoreRequest(BaseModel):
    application_id: str
    application: Application


class ScoreResponse(BaseModel):
    decision: str
    pd: float


def encode_application(application):
    return [application[name] or 0.0 for name in NUMBERS] + [
        rates.get(application[name], 0.0) for name, rates in LEVELS.items()
    ]


def build_response(pd):
    return ScoreResponse(decision="reject" if pd > 1 / 6 else "approve", pd=pd)
