import csv
import io
import math
import re
import shlex
import tomllib
from html.parser import HTMLParser

import numpy as np
import pytest

from app.errors import InvalidInput
from app.intake.datasets.loans import read_loans
from app.policy.schemas import Policy
from app.reports.formatting import format_bin_name, format_decimal, format_percent
from app.reports.scorecard import build_scorecard_rows, render_scorecard_csv
from app.schema.level_lists import split_level_list
from app.schema.spec import build_spec
from app.schema.validation import format_name_list
from app.services.training.reporting import render_model_report
from app.services.training.run_evaluation import evaluate_run
from app.simulation.portfolio import SPEC, loans_csv
from app.statistics.ranking import compute_auc
from app.statistics.scale import Scale
from app.training.reject_inference import infer_rejects
from app.training.run import TrainOptions, train_models

MARKUP = "<b>x</b>&amp;"
SMALL_SETTINGS = {"boost": {"trees": 10, "leaves": 4, "rate": 0.2}, "mlp": {"epochs": 5}}


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.blocks, self.sections = [], [], [], {}
        self._text = []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes
        if tag == "section":
            self._text = self.sections[dict(attributes)["id"]] = []

    def handle_data(self, data):
        self._text.append(data)
        if self.tags[-1:] == ["pre"] and data.strip():
            self.blocks.append(data)

    def get_text(self, section):
        return " ".join(" ".join(self.sections[section]).split())


def train_and_render(content, spec=SPEC, families=("logit",), cutoff=534, rejects=False, **overrides):
    loans, options = (
        read_loans(content, build_spec(spec, overrides)),
        TrainOptions(families, 3, SMALL_SETTINGS),
    )
    inference = infer_rejects(loans.dataset, loans.dataset.values[:200], options) if rejects else None
    run = train_models(loans.dataset, options, inferred=inference and inference.inferred)
    versions = {trained.family: number for number, trained in enumerate(run.models, start=1)}
    evaluated = evaluate_run(loans, options, run, Policy(cutoff={"score": cutoff}), inference)
    html = render_model_report(MARKUP, evaluated, f"{MARKUP}.csv", "0" * 64, versions)
    return loans, run, Page(html)


@pytest.fixture(scope="module")
def full_report():
    """Every family and reject inference, with markup in a column name and in two levels."""
    content = loans_csv(1200, 0).decode()
    for word in ("repayment_type", "salary deduction", "female"):
        content = content.replace(word, f"{MARKUP} {word}")
    return train_and_render(
        content.encode(), None, (), rejects=True, target="bad", bad=["1"], score_protected=True
    )


def test_report_escapes_markup_in_names_and_levels(full_report):
    page = full_report[2]
    assert "b" not in page.tags
    for section in ("data", "fields", "card", "inside"):
        assert f"{MARKUP} salary deduction" in page.get_text(section)
    assert f"{MARKUP} repayment_type" in page.get_text("reproduce")
    assert f"{MARKUP} female" in page.get_text("groups")


def test_report_is_self_contained(full_report):
    page = full_report[2]
    assert not {"script", "link", "img", "iframe"} & set(page.tags)
    assert not {"style", "src"} & {name for name, _ in page.attributes}
    assert {value[1:] for name, value in page.attributes if name == "href"} == set(page.sections)


def test_report_has_every_section_and_no_undefined_value(full_report):
    page = full_report[2]
    parts = ["summary", "champion", "performance", "cutoff", "models", "data", "fields"]
    parts += ["inside", "rejects", "groups", "reproduce"]
    parts.insert(2 if full_report[1].champion == "logit" else 7, "card")
    assert list(page.sections) == parts
    assert "Applicants of 62 and over" in page.get_text("groups")
    assert not re.search(
        r"\b(nan|None|inf)\b", " ".join(map(page.get_text, page.sections)) + str(page.attributes)
    )


def test_summary_states_champion_metrics(full_report):
    loans, run, page = full_report
    champion, bad = (
        next(trained for trained in run.models if trained.family == run.champion),
        loans.dataset.bad,
    )
    approved = Scale().compute_scores(champion.holdout_log_odds) >= 534
    summary = page.get_text("summary")
    assert f"(AUC) {compute_auc(bad[run.test_rows], champion.test_log_odds):.3f}" in summary
    assert f"Approved {approved.mean():.1%}" in summary
    assert f"Their bad rate {bad[approved].mean():.1%}" in summary
    assert "Protected fields were offered" in summary
    assert "Do not lend" not in summary


def test_printed_command_and_spec_reproduce_the_model():
    content = loans_csv(600, 1)
    loans, run, page = train_and_render(content, bad_rate=0.05)
    command, spec = page.blocks
    assert shlex.split(command)[2:] == [
        f"{MARKUP}.csv",
        "--product",
        MARKUP,
        *["--spec", "spec.toml", "--seed", "3", "--model", "logit"],
    ]
    assert tomllib.loads(spec)["models"] == SMALL_SETTINGS
    repeated_run = train_and_render(content, spec)[1]
    assert build_scorecard_rows(repeated_run.models[0].model, Scale()) == build_scorecard_rows(
        run.models[0].model, Scale()
    )
    assert f"{loans.dataset.bad.mean():.1%} in the file; 5.0% weighted" in page.get_text("data")


def generate_noise_csv(rows, seed):
    random = np.random.default_rng(seed)
    return "\n".join(
        ["amount,bad", *(f"{random.integers(50)},{index % 2}" for index in range(rows))]
    ).encode()


@pytest.mark.parametrize("families", [("logit",), ("lda",)])
def test_summary_warns_of_chance_level_model(families):
    summary = train_and_render(generate_noise_csv(40, 0), None, families, target="bad", bad=["1"])[
        2
    ].get_text("summary")
    assert "Do not lend on this model" in summary
    assert "The test is small" in summary


def test_leak_is_named_and_reaches_summary_if_scored():
    header, *rows = loans_csv(800, 0).decode().splitlines()
    content = "\n".join([f"{header},write_off", *(f"{row},{row[-1]}" for row in rows)]).encode()
    excluded_page, scored_page = (
        train_and_render(content, SPEC + extra_spec)[2]
        for extra_spec in ("", '[fields.write_off]\nrole = "feature"')
    )
    assert (
        excluded_page.get_text("data").count("write_off It gives the outcome away")
        == excluded_page.get_text("data").count("write_off")
        == 1
    )
    assert "write_off" not in excluded_page.get_text("summary")
    assert "may give the outcome away. write_off" in scored_page.get_text("summary")


def test_summary_warns_of_unreachable_cutoff():
    summary = train_and_render(loans_csv(800, 0), cutoff=900)[2].get_text("summary")
    assert "approved none" in summary
    assert "refuses nearly everyone" in summary


def is_in_bin(label, field, value):
    if math.isnan(value):
        return label == "missing"
    if field.type == "category":
        return field.levels[int(value)] in dict(split_level_list(label))
    edges = re.fullmatch(r"[\[(](.+), (.+)\)", label)
    return bool(edges) and float(edges[1]) <= value < float(edges[2])


@pytest.mark.parametrize("scale", [Scale(), Scale(score=1000, odds=19, double=13.7)])
def test_exported_card_sums_to_served_score(full_report, scale):
    loans, run, _ = full_report
    model, values = run.models[0].model, loans.dataset.values[:300]
    base, *rows = csv.DictReader(io.StringIO(render_scorecard_csv(model, scale)))
    columns = {field.name: (column, field) for column, field in enumerate(model.schema.fields)}
    totals = np.full(len(values), float(base["points"]))
    for row in rows:
        column, field = columns[row["field"]]
        totals += [float(row["points"]) * is_in_bin(row["bin"], field, value) for value in values[:, column]]
    assert (
        np.floor(totals.round(7) + 0.5).tolist()
        == scale.compute_scores(model.predict_log_odds(values)).tolist()
    )


def test_exported_card_escapes_formulas():
    run = train_and_render(loans_csv(800, 0).replace(b"salary deduction", b"=1+1"))[1]
    assert 'repayment_type,"""=1+1""",' in render_scorecard_csv(run.models[0].model, Scale())


def test_only_logit_has_a_card(full_report):
    with pytest.raises(InvalidInput, match="boost"):
        build_scorecard_rows(full_report[1].models[-1].model, Scale())


def test_number_and_list_formatting():
    assert [format_decimal(-0.0001), format_decimal(0.02, 2, signed=True), format_percent(math.nan)] == [
        "0.000",
        "+0.02",
        "–",
    ]
    assert [format_name_list("abc"), format_name_list("abcde", 3), format_name_list("")] == [
        "a, b and c",
        "a, b and 3 more",
        "",
    ]
    assert [format_bin_name("(-inf, 3)", 99), format_bin_name("info, inf", 99)] == ["(−∞, 3)", "info, inf"]
    assert len(format_bin_name(", ".join(map(str, range(10_000))), 99)) <= 100
