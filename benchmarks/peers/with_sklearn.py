"""The usual service: FastAPI, pandas, a scikit-learn pipeline, and one commit per request."""

import pickle
from pathlib import Path

import pandas as pd
from fastapi import FastAPI
from fields import NUMBERS, ScoreRequest, ScoreResponse, build_response
from sqlalchemy import create_engine, text

pipeline = pickle.loads(Path("pipeline.pickle").read_bytes())
engine = create_engine("sqlite:///usual.db")
with engine.begin() as setup:
    setup.execute(text("PRAGMA journal_mode=WAL"))
    setup.execute(text("CREATE TABLE IF NOT EXISTS decisions (request, response)"))
app = FastAPI()


@app.post("/score")
async def score(request: ScoreRequest) -> ScoreResponse:
    frame = pd.DataFrame(
        [
            {
                name: float("nan") if value is None and name in NUMBERS else value
                for name, value in request.application
            }
        ]
    )
    response = build_response(float(pipeline.predict_proba(frame)[0, 1]))
    with engine.begin() as connection:
        row = {"request": request.model_dump_json(), "response": response.model_dump_json()}
        connection.execute(text("INSERT INTO decisions VALUES (:request, :response)"), row)
    return response
