"""Every reader keeps an id exact or rejects it, and the spellings of one idempotency key are one key."""

import io
import json
import re
import time

import polars as pl
import pytest

from app.errors import InvalidInput
from app.schema.spec import ReadOptions, Spec
from app.services.outcomes.files import read_reports
from tests.support.fixtures import PRODUCT

LONG_IDS = (89014103211118510720, 89014103211118510999)


def post_with_number(server, path, body, number_text):
    """Post `body` with `number_text`, unquoted, in place of "NUMBER"."""
    content = json.dumps(body).replace('"NUMBER"', number_text)
    return server.get_client().post(path, content=content, headers={"Content-Type": "application/json"})


@pytest.mark.parametrize("number_text", ["12.0", "1e3", f"{LONG_IDS[0]}.0", "NaN", "true"])
def test_non_integer_json_id_is_rejected(server, applicants, number_text):
    for field in ("application_id", "borrower_id", "idempotency_key"):
        body = {"application": applicants[0], field: "NUMBER"}
        (result,) = post_with_number(server, "/score/batch", {"requests": [body]}, number_text).json()[
            "results"
        ]
        for problem in (result["error"], post_with_number(server, "/score", body, number_text).json()):
            assert (problem["status"], problem["errors"][0]["field"]) == (422, field)
    outcomes = {"outcomes": [{"application_id": "NUMBER", "bad": True}]}
    assert post_with_number(server, "/outcomes", outcomes, number_text).status_code == 422


def test_long_integer_ids_stay_distinct(server, applicants):
    for long_id in LONG_IDS:
        response = server.score(applicants[0], application_id=long_id, borrower_id=long_id).json()
        decision = server.get_client().get(f"/decisions/{response['decision_id']}").json()
        assert (response["application_id"], decision["history"]["recent_applications"]) == (str(long_id), 0)


@pytest.mark.parametrize(("bare_key", "quoted_key"), [("abc{}", '"abc{}"'), (r'a"b\c{}', r'"a\"b\\c{}"')])
def test_quoted_idempotency_key_equals_bare_key(server, applicants, bare_key, quoted_key):
    suffix = time.time_ns()
    responses = [server.score(applicants[0], key.format(suffix)).json() for key in (quoted_key, bare_key)]
    responses += server.score_batch(
        [{"application": applicants[0], "idempotency_key": bare_key.format(suffix)}]
    )
    assert len({response["decision_id"] for response in responses}) == 1


def encode_float_parquet(frame):
    frame.with_columns(pl.col("^.*_id$").cast(pl.Float64)).write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.mark.parametrize(
    "encode_file",
    [
        lambda frame: frame.write_csv().replace(str(LONG_IDS[0]), "8.90141E+19").encode(),
        lambda frame: frame.write_ndjson().replace(f'"{LONG_IDS[0]}"', f"{LONG_IDS[0]}.0").encode(),
        encode_float_parquet,
    ],
    ids=["csv from a spreadsheet", "json lines", "parquet"],
)
def test_rounded_id_in_file_is_rejected(sqlite_deployment, applicants, encode_file):
    ids = pl.Series(["7", str(LONG_IDS[0])])
    content = encode_file(pl.DataFrame({"application_id": ids, "bad": 1}))
    with pytest.raises(InvalidInput, match=r"Row [23] has no usable application_id"):
        read_reports(content, ReadOptions(), Spec())
    (sqlite_deployment.directory / "in").write_bytes(
        encode_file(pl.DataFrame(applicants[:2]).with_columns(borrower_id=ids))
    )
    completed = sqlite_deployment.run_cli(
        "score", "in", "--product", PRODUCT, "--out", "out.csv", expected_status=2
    )
    assert re.search(r"borrower_id: row [23] has an id in scientific notation", completed.stderr)
