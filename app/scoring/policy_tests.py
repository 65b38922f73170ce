"""Running a policy's own `[[tests]]`."""

import json
import math
from collections.abc import Iterator, Mapping
from typing import TypedDict

import numpy as np

from app.errors import FieldError, InvalidInput
from app.policy.error_locations import locate_errors
from app.policy.schemas import PolicyTest, PolicyTestExpectation
from app.schema.parsing import normalise_name
from app.schema.validation import MAX_ERRORS_SHOWN, sanitise_name
from app.scoring.decision_engine import DecisionEngine
from app.scoring.results import DecisionResult
from app.scoring.serialization import serialize_decisions


class PolicyTestResult(TypedDict):
    name: str
    failures: list[str]  # empty if the test passed
    result: DecisionResult | None  # null if the test's application is invalid


def run_policy_tests(engine: DecisionEngine, example: Mapping[str, object]) -> list[PolicyTestResult]:
    """Return one result for each test. A test's `application` replaces those fields of `example`."""
    return [_run_test(engine, test, example) for test in engine.policy.tests]


def enforce_policy_tests(engine: DecisionEngine, example: Mapping[str, object]) -> None:
    """Raise `InvalidInput`, with the key and the line of each test that fails."""
    errors = [
        FieldError(f"tests.{index}", f"'{sanitise_name(test['name'])}' failed: {'; '.join(test['failures'])}")
        for index, test in enumerate(run_policy_tests(engine, example))
        if test["failures"]
    ]
    with locate_errors(engine.policy.toml):
        if errors:
            raise InvalidInput.from_field_errors(*errors[:MAX_ERRORS_SHOWN])


def _list_paths(application: Mapping[str, object], prefix: str = "") -> Iterator[str]:
    for name, value in application.items():
        yield normalise_name(prefix + name)
        if isinstance(value, list):
            value = {str(index): item for index, item in enumerate(value)}
        if isinstance(value, dict):
            yield from _list_paths(value, f"{prefix}{name}.")


def _run_test(engine: DecisionEngine, test: PolicyTest, example: Mapping[str, object]) -> PolicyTestResult:
    paths, sources = set(_list_paths(test.application)), engine.normaliser.sources
    application = {
        name: value
        for name, value in example.items()
        if paths.isdisjoint(map(normalise_name, (name, sources.get(name, name))))
    }
    today = None if test.today is None else test.today.toordinal()
    matrix = engine.normaliser.normalise([application | test.application], today)
    if matrix.errors:
        return {
            "name": test.name,
            "failures": [f"application.{error}" for error in matrix.errors[0]],
            "result": None,
        }
    history = np.array([[test.history.defaults, test.history.recent_applications]], np.float64)
    (result,) = serialize_decisions(engine, engine.decide(matrix.values, history))
    return {"name": test.name, "failures": list(_compare_result(test.expect, result)), "result": result}


def _compare_result(expect: PolicyTestExpectation, result: DecisionResult) -> Iterator[str]:
    codes, offer = [reason["code"] for reason in result["reasons"]], result.get("offer")
    comparisons: list[tuple[str, object, object]] = [
        ("decision", expect.decision, result["decision"]),
        ("cutoff", expect.cutoff, result["cutoff"]),
        ("grade", expect.grade, result.get("grade")),
        *(
            (f"terms.{name}", value, result.get("terms", {}).get(name))
            for name, value in (expect.terms or {}).items()
        ),
    ]
    if isinstance(expect.offer, dict):
        fields = offer["application"] if offer else {}
        comparisons += ((f"offer.{name}", value, fields.get(name)) for name, value in expect.offer.items())
    else:
        comparisons.append(("offer", expect.offer, offer is not None))
    for key, expected, actual in comparisons:
        are_floats = isinstance(expected, float) and isinstance(actual, float)
        if expected not in (None, actual) and not (are_floats and math.isclose(expected, actual)):  # type: ignore[arg-type]
            because = f" (reasons: {', '.join(codes)})" if key == "decision" and codes else ""
            yield f"expected {key} {json.dumps(expected)}, found {json.dumps(actual)}{because}"
    if expect.reason is not None and expect.reason not in codes:
        yield f"expected reason {json.dumps(expect.reason)}, found {json.dumps(codes)}"
