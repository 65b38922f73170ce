"""The SQL on both databases, and the PMML in JPMML-Evaluator, give the scores of the exported version."""

import csv
import random
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np
import psycopg
import pytest

from app.clock import get_current_time
from app.expressions.rendering import quote_text
from app.scoring.decision_engine import DecisionEngine
from app.services.evaluation.policy_changes import set_policy
from app.services.portability.exporting import export_model
from app.services.portability.schemas import ExportOptions
from app.services.registry.loading import load_decision_engine
from tests.intake.test_derived_fields import format_csv
from tests.support.fixtures import PRODUCT, train_on_csv

COLUMN_TYPES = {"number": "DOUBLE PRECISION", "date": "DATE", "category": "TEXT"}
TARGET = 'target = "bad"\nbad = ["1"]\nprotected_checked = true\n'
PUBLIC_SPECS = {
    "hmeq": 'derived.loan_to_value = "(LOAN + MORTDUE) / VALUE"',
    "credit_data": "fields.Assets.special = [0]",
    "german": 'derived.payment = "annuity(credit_amount, 9, duration_in_month)"',
}
LEVELS = [
    "o'clock",
    'say "no"',
    "a;b",
    "back\\slash",
    "end\\",
    "100%",
    "%s",
    "-- x",
    "*/ <b>&",
    "é 中",
    "{0}",
]
CATEGORY, NUMBER = 'kind "of"; it\'s -- 5% \\', "score"
SIMULATED_SPEC = rf"""{TARGET}
date = "applied_on"
[derived]
burden = "debt / income"
years = "years_between(opened_on, today)"
tier = '''case when channel in ('WEB\', 'it''s') then 'a\''; %s --' when cards = -1 then 'b' else 'c' end'''
route = "coalesce(branch, 'North')"
[fields]
cards = {{ special = [-1, 0], reason_code = "usage" }}
burden = {{ reason_code = "usage" }}
score = {{ role = "feature", leak_check = false }}
channel.role = "ignored"
branch.role = "ignored"
debt.role = "ignored"
"""
SIMULATED_POLICY = """
reason_reference = "near_cutoff"
cutoff.approval_rate = 0.5
scale = { score = 500, odds = 20, double = 37 }
"""


def generate_loans(row_count):
    generator, loans = random.Random(1), []
    for _ in range(row_count):
        level_index, age_days = generator.randrange(len(LEVELS)), generator.randrange(4000)
        applied_on = date(2024, 1, 1) + timedelta(generator.randrange(700))
        loan = {
            CATEGORY: LEVELS[level_index],
            NUMBER: generator.randrange(300, 800, 5),
            "applied_on": applied_on.isoformat(),
            "opened_on": (applied_on - timedelta(age_days)).isoformat(),
            "income": generator.randrange(10, 60) * 100,
            "debt": generator.randrange(60) * 35,
            "cards": generator.choice([-1, 0, 1, 2, 3, 4]),
            "channel": generator.choice(["web\\", "it's", "shop", "phone"]),
            "branch": generator.choice(["North", "South", None]),
        }
        risk = (
            level_index % 3
            - loan[NUMBER] / 200
            - age_days / 2000
            + 2 * (loan["debt"] / loan["income"] > 0.35)
        )
        risk += (
            1.3 * (loan["channel"] in ("web\\", "it's"))
            + (loan["branch"] == "South")
            + abs(loan["cards"]) / 2
        )
        loans.append(loan | {"bad": int(generator.random() < 1 / (1 + np.exp(1 - risk)))})
    return loans


def build_edge_rows(engine, rows):
    """Return copies of `rows` with one input blank, unseen, a special code, or at or just below a bin edge."""
    model, variants = engine.model, []
    for column in model.schema.scored_input_indices:
        field = model.schema.fields[column]
        values = [None, "unseen level" if field.type == "category" else None, *field.special]
        if field.type == "number" and not field.flag and column in model.grid.columns:
            index = model.grid.columns.tolist().index(column)
            edges = model.grid.edges[slice(*model.grid.edge_starts[index : index + 2])]
            values += [
                edge - offset for edge in edges[np.isfinite(edges)].round(9).tolist() for offset in (0, 1e-6)
            ]
        variants += ({field.name: value} for value in values)
    return [rows[index] | variant for index, variant in enumerate(variants)]


@dataclass
class ExportedCard:
    context: object
    engine: DecisionEngine
    types: dict  # by column name
    rows: list

    def export(self, **options):
        return export_model(self.context, PRODUCT, 1, ExportOptions(**options), "test").content

    def decide(self):
        return self.engine.decide(self.engine.normaliser.normalise(self.rows).values, None)


@pytest.fixture(scope="module", params=["simulated", *PUBLIC_SPECS])
def card(request, create_deployment):
    if request.param == "simulated":
        loans, spec, sample_size = generate_loans(2000), SIMULATED_SPEC, 2000
    else:
        path = request.getfixturevalue("public_data_directory") / "clean" / f"{request.param}.csv"
        loans, sample_size = list(csv.DictReader(path.read_text().splitlines())), 900
        spec = f'{TARGET}fields.fold.role = "ignored"\n{PUBLIC_SPECS[request.param]}'
    with create_deployment(trained=False) as deployment:
        train_on_csv(deployment, format_csv(random.Random(0).sample(loans, sample_size)), spec=spec)
        if request.param == "simulated":
            set_policy(deployment.context, PRODUCT, SIMULATED_POLICY, "test")
        engine = load_decision_engine(deployment.context, PRODUCT, 1)
        schema = engine.model.schema
        inputs = [schema.fields[column] for column in schema.scored_input_indices]
        types = {field.name: "category" if field.flag else field.type for field in inputs}
        if request.param == "simulated":
            card_names = {field.name for field in engine.model.scorecard.fields}
            assert card_names >= {CATEGORY, NUMBER, "cards", "burden", "years", "tier", "route"}
        rows = [
            {
                name: None if loan[name] in ("", None) else (float if kind == "number" else str)(loan[name])
                for name, kind in types.items()
            }
            for loan in loans
        ]
        yield ExportedCard(deployment.context, engine, types, rows + build_edge_rows(engine, rows))


@pytest.mark.parametrize("dialect", ["sqlite", "postgresql"])
def test_sql_gives_score_and_pd(request, card, dialect):
    columns = ", ".join(f"{quote_text(name, '"')} {COLUMN_TYPES[kind]}" for name, kind in card.types.items())
    values = [(index, *row.values()) for index, row in enumerate(card.rows)]
    is_sqlite = dialect == "sqlite"
    url = ":memory:" if is_sqlite else request.getfixturevalue("postgres").build_url()
    with closing((sqlite3 if is_sqlite else psycopg).connect(url)) as connection:
        connection.execute(f"CREATE TEMPORARY TABLE applications (row_index INTEGER, {columns})")
        if is_sqlite:
            connection.executemany(f"INSERT INTO applications VALUES (?{', ?' * len(card.types)})", values)
        else:
            connection.execute("SET standard_conforming_strings = off")  # the setting that backslashes break
            with connection.cursor().copy("COPY applications FROM STDIN") as copy:
                for row in values:
                    copy.write_row(row)
        cursor = connection.execute(card.export(format="sql", dialect=dialect).decode())
        assert [column[0] for column in cursor.description] == ["row_index", *card.types, "score", "pd"]
        results = sorted((row[0], *row[-2:]) for row in cursor)
    expected = card.decide()
    assert [score for _, score, _ in results] == expected.score.tolist()
    np.testing.assert_allclose([pd for _, _, pd in results], expected.pd, rtol=1e-12)


def test_pmml_gives_score_pd_and_first_reason(card, evaluate_pmml):
    today = get_current_time().date().isoformat()
    outputs = evaluate_pmml(card.export(format="pmml"), [row | {"today": today} for row in card.rows])
    expected = card.decide()
    assert outputs["score_" if "score" in card.types else "score"].tolist() == expected.score.tolist()
    np.testing.assert_allclose(outputs["pd"], expected.pd, rtol=1e-12)
    # A reason without points is the policy's.
    rows = np.flatnonzero(expected.points.any(axis=1))
    first_reasons = expected.reasons[rows, (expected.points[rows] > 0).argmax(axis=1)]
    assert len(rows) > len(card.rows) / 5
    assert outputs["reason_1"][rows].tolist() == [card.engine.reasons[index].code for index in first_reasons]
    assert "none" not in outputs.filter(like="reason_").to_numpy()


@pytest.mark.parametrize("card", ["simulated"], indirect=True)
def test_sqlite_reads_text_columns_and_refuses_absent_one(card):
    sql = card.export(format="sql", dialect="sqlite").decode()
    with closing(sqlite3.connect(":memory:")) as connection:
        columns = ", ".join(f"{quote_text(name, '"')} TEXT" for name in card.types)
        connection.execute(f"CREATE TABLE applications ({columns})")
        connection.executemany(
            f"INSERT INTO applications VALUES ({', '.join('?' * len(card.types))})",
            [["" if value is None else str(value) for value in row.values()] for row in card.rows],
        )
        assert [row[-2] for row in connection.execute(sql)] == card.decide().score.tolist()
        connection.execute("ALTER TABLE applications DROP COLUMN cards")
        with pytest.raises(sqlite3.OperationalError, match="no such column"):
            connection.execute(sql)


@pytest.mark.parametrize("card", ["simulated"], indirect=True)
@pytest.mark.parametrize("export_format", ["sql", "pmml"])
def test_header_states_omissions(card, export_format):
    header = card.export(format=export_format).decode()[:2000]
    assert "Left out: the policy" in header
    assert "Left out: the reading of unusual spellings" in header
