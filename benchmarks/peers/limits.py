"""Servers that score nothing: what FastAPI and uvicorn themselves allow."""

from fastapi import FastAPI
from fields import ScoreRequest, ScoreResponse, build_response

validating = FastAPI()


@validating.post("/score")
async def score(request: ScoreRequest) -> ScoreResponse:
    return build_response(0.1)


async def echo(scope, receive, send):
    if scope["type"] == "http":
        body = (await receive()).get("body", b"")
        await send(
            {
                "type": "http.response.start",
                "status": 200,
                "headers": [(b"content-length", b"%d" % len(body))],
            }
        )
        await send({"type": "http.response.body", "body": body})
