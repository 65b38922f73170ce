"""The report describes the champion first, whatever its family."""

import re
from html import unescape
from pathlib import Path

import numpy as np
import pytest

from app.intake.datasets.loans import read_loans
from app.reports.field_effects import compute_field_effects
from app.schema.spec import build_spec
from app.statistics.scale import Scale
from app.training.single_model import fit_model
from tests.support.directed_loans import generate_loans_csv
from tests.support.fixtures import train_on_csv

OUTCOME = {"target": "bad", "bad": ["1"]}


def blank_some_arrears(content):
    """Blank the first column of every tenth row."""
    header, *rows = content.splitlines()
    rows[::10] = [row[row.index(b",") :] for row in rows[::10]]
    return b"\n".join([header, *rows])


def train_and_parse_report(install, families):
    """Return the training result, and the text and HTML of each report section."""
    with install(trained=False) as deployment:
        result = train_on_csv(
            deployment, blank_some_arrears(generate_loans_csv()), options=OUTCOME, families=families
        )
        html = dict(
            re.findall(r'<section id="(\w+)">(.*?)</section>', Path(result["report"]).read_text(), re.S)
        )
    text = {name: " ".join(unescape(re.sub("<[^>]+>", " ", body)).split()) for name, body in html.items()}
    return result, text, html


@pytest.mark.parametrize("family", ["logit", "boost", "lvq"])
def test_champion_section_shows_directions_and_effects(create_deployment, family):
    result, text, html = train_and_parse_report(create_deployment, (family,))
    assert list(text)[:2] == ["summary", "champion"]
    marker = " not guaranteed" if family == "lvq" else ""
    assert f"Arrears Risk rises with the value{marker} Its name" in text["champion"]
    assert f"Tenure Risk falls with the value{marker} The data" in text["champion"]
    assert "no effect beyond chance: Noise." in text["champion"]
    assert set(re.findall(r'aria-label="Points by (\w+)"', html["champion"])) == {
        "Arrears",
        "Ratio",
        "Tenure",
    }
    assert result["referrals"]["share"] > 0
    assert f"would refer {result['referrals']['share']:.1%} of applicants" in text["champion"]
    assert "Arrears Blank" in text["champion"]
    assert "inside" not in text


def test_comparison_shows_reversal_rate_beside_auc(create_deployment):
    result, text, _ = train_and_parse_report(create_deployment, ("logit", "lvq"))
    card, lvq = result["models"]
    assert f"{card['auc']:.3f} never" in text["models"]
    assert f"{lvq['auc']:.3f} {lvq['reversal_rate']:.1%}" in text["models"]
    assert "That is the score the service gives" in text["card"]


def test_card_is_not_called_served_score_unless_champion(create_deployment):
    random = np.random.default_rng(0)
    first, second = random.integers(2, size=(2, 1000))
    bad = random.random(1000) < 0.05 + 0.8 * (first == second) * (1 - 0.5 * first)  # an interaction
    rows = (f"{'ab'[a]},{'cd'[b]},{int(outcome)}" for a, b, outcome in zip(first, second, bad, strict=True))
    with create_deployment(trained=False) as deployment:
        content = "\n".join(["first,second,bad", *rows]).encode()
        result = train_on_csv(deployment, content, options=OUTCOME, families=("logit", "boost"))
        report = Path(result["report"]).read_text()
    assert result["champion"] == 2
    assert "the score the service gives" not in report
    assert "The card is an alternative to the champion, version 2" in report


def test_card_effect_equals_score_difference():
    dataset = read_loans(generate_loans_csv(), build_spec(None, OUTCOME)).dataset
    model = fit_model(dataset, "logit")
    (effect,) = compute_field_effects(model, dataset, Scale(), [1])
    rows = np.tile(dataset.values[0], (len(effect.values), 1))
    rows[:, 1] = effect.values
    assert effect.point_range > 10
    assert np.diff(effect.points) == pytest.approx(
        np.diff(Scale().compute_points(model.predict_log_odds(rows))), abs=1e-3
    )
