"""Importing points cards, with and without past loans."""

import numpy as np
import pytest

from app.errors import Conflict, InvalidInput
from app.intake.datasets.applications import read_applications
from app.intake.formats.tables import read_table
from app.schema.spec import ReadOptions
from app.scoring.serialization import serialize_decisions
from app.services.evaluation.gates import assess_candidate
from app.services.evaluation.policy_changes import set_policy
from app.services.evaluation.promotion import promote_version
from app.services.portability.exporting import export_model
from app.services.portability.importing import import_model
from app.services.portability.schemas import CardOptions, ExportOptions
from app.services.registry.loading import load_decision_engine
from app.services.registry.policies import get_cutoff_table
from app.services.registry.scorecards import export_scorecard_csv
from app.services.registry.versions import list_models, load_model_report
from tests.support.challenges import start_challenger
from tests.support.fixtures import PRODUCT, train_on_csv

CARD = b"""field,bin,points
,base points,200
income,0-1500,-12
income,1500-3000,0
income,3000+,21
income,missing,-5
housing,own,15
housing,"rent, parents",-4
"""
OUTCOME = {"target": "bad", "bad": ["1"]}


def build_loans(row_count=3000):
    """Simulate loans whose odds are 10 to 1 at 200 of the card's points, and double every 15."""
    random = np.random.default_rng(0)
    income, housing = (
        random.integers(500, 5000, row_count),
        random.choice(["own", "rent", "hostel"], row_count),
    )
    points = (
        200 + np.select([income < 1500, income < 3000], [-12, 0], 21) + np.where(housing == "own", 15, -4)
    )
    bad = random.random(row_count) < 1 / (1 + 10 * 2 ** ((points - 200) / 15))
    columns = income, housing, random.choice(["male", "female"], row_count), bad.astype(int)
    lines = ["income,housing,sex,bad", *(",".join(map(str, row)) for row in zip(*columns, strict=True))]
    return "\n".join(lines).encode(), points, bad


def import_card(deployment, content=CARD, data=None, scale="200,10,15", product=PRODUCT, **overrides):
    options = CardOptions(scale=scale, overrides=overrides)
    return import_model(deployment.context, product, content, "test", options, data)


def decide_file(deployment, content, product=PRODUCT, version=1):
    engine = load_decision_engine(deployment.context, product, version)
    matrix = read_applications(read_table(content, ReadOptions()), engine.normaliser)
    assert not matrix.errors
    return serialize_decisions(engine, engine.decide(matrix.values, None))


def list_scores(*arguments):
    return [result["score"] for result in decide_file(*arguments)]


@pytest.fixture
def target(create_deployment):
    with create_deployment("sqlite", trained=False) as deployment:
        yield deployment


def test_card_without_data_goes_live_only_by_force(target):
    result = import_card(target)
    assert (result["version"], result["policy"]) == (1, "adopted")
    assert [refusal["code"] for refusal in result["assessment"]["refusals"]] == ["not_measured"]
    assert list_models(target.context, PRODUCT)["models"][0]["auc"] is None
    with pytest.raises(Conflict, match="without past loans"):
        promote_version(target.context, PRODUCT, 1, "test")
    promote_version(target.context, PRODUCT, 1, "test", "We have no history")
    with pytest.raises(Conflict, match="without past loans"):
        get_cutoff_table(target.context, PRODUCT)
    with pytest.raises(InvalidInput, match="needs past loans"):
        set_policy(target.context, PRODUCT, "[cutoff]\napproval_rate = 0.7", "test")
    assert b"without past loans" in load_model_report(target.context, PRODUCT, 1)


def test_card_without_data_explains_from_best_bins(target):
    import_card(target)
    low, blank, negative = decide_file(target, b"income,housing\n900,hostel\n4000,\n-5,own\n")
    assert (low["score"], low["decision"]) == (184, "reject")
    assert low["pd"] == pytest.approx(1 / (1 + 10 * 2 ** (-16 / 15)), rel=1e-5)
    assert [(reason["code"], reason["points"]) for reason in low["reasons"]] == [
        ("income", 33),
        ("housing", 19),
    ]
    assert blank["score"] == 217
    assert (negative["score"], negative["decision"]) == (203, "refer")


def test_card_with_data_is_calibrated_and_serves_its_points(target):
    loans, points, bad = build_loans()
    result = import_card(target, data=loans, scale=None, **OUTCOME)
    assert result["assessment"]["passed"]
    assert any("score as other: hostel" in note for note in result["notes"])
    decisions = decide_file(target, loans)
    assert [decision["score"] for decision in decisions] == points.tolist()
    assert np.mean([decision["pd"] for decision in decisions]) == pytest.approx(bad.mean(), abs=0.001)
    engine = load_decision_engine(target.context, PRODUCT, 1)
    assert engine.policy.scale.double == pytest.approx(15, rel=0.2)
    assert [field.role for field in engine.model.schema.fields] == ["feature", "feature", "protected"]
    assert get_cutoff_table(target.context, PRODUCT, 1)["cutoffs"][0]["approval_rate"] == 1


def test_trained_model_is_compared_with_an_unmeasured_live_card(target):
    import_card(target)
    promote_version(target.context, PRODUCT, 1, "test", "We have no history")
    train_on_csv(target, build_loans()[0], options=OUTCOME)
    assessment = assess_candidate(target.context, PRODUCT, 2)
    assert (assessment["refusals"], assessment["comparison"]["basis"]) == ([], "same_loans")


def test_other_scale_is_stated_and_keeps_the_pd(target):
    import_card(target)
    result = import_card(target, scale="200,20,15")
    assert (result["policy"], "differs from the product's" in result["notes"][0]) == ("different", True)
    assert list_scores(target, b"income,housing\n900,own\n", PRODUCT, 2) == [203 + 15]


def test_card_without_data_moves_as_a_bundle(target):
    import_card(target)
    bundle = export_model(target.context, PRODUCT, 1, ExportOptions(), "test").content
    import_model(target.context, "copy", bundle, "test")
    assert list_scores(target, b"income,housing\n900,own\n", "copy") == [203]


@pytest.mark.parametrize("rows", [b"Age,<25,0\nAge,25+,9\n", b"q7,male,0\nq7,female,9\n"])
def test_protected_field_needs_score_protected(target, rows):
    with pytest.raises(InvalidInput, match="--score-protected"):
        import_card(target, CARD + rows)
    notes = import_card(target, CARD + rows, score_protected=True)["notes"]
    assert any(note.startswith("Protected, and scored as asked") for note in notes)


def test_doubtful_field_fails_the_protected_gate(target):
    refusals = import_card(target, CARD + b"q7,<25,0\nq7,25-45,5\nq7,45+,9\n")["assessment"]["refusals"]
    assert "protected_unchecked" in [refusal["code"] for refusal in refusals]


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [
        ({"scale": None}, "scale.* is required"),
        ({"data": build_loans()[0]}, "target.* is required"),
        ({"data": build_loans()[0], "scale": None, "target": "bad", "bad": ["0"]}, "check --bad"),
        (
            {"data": build_loans()[0].replace(b"hostel", b'"rent, parents"'), **OUTCOME},
            "in the data it is one",
        ),
        ({"data": build_loans()[0].replace(b"income", b"salary"), **OUTCOME}, "income"),
    ],
    ids=["no_scale", "no_target", "swapped_labels", "comma_in_level", "absent_column"],
)
def test_invalid_import_stores_nothing(target, options, expected_text):
    with pytest.raises(InvalidInput, match=expected_text):
        import_card(target, **options)
    assert target.count_rows("models") == 0


@pytest.mark.parametrize("name", ["hmeq", "taiwan"])
def test_exported_card_gives_identical_scores(target, create_deployment, public_data_directory, name):
    loans = (public_data_directory / "clean" / f"{name}.csv").read_bytes()
    with create_deployment("sqlite", trained=False) as source:
        train_on_csv(source, loans, options=OUTCOME, spec='[fields.fold]\nrole = "ignored"')
        card, expected = export_scorecard_csv(source.context, PRODUCT, 1), decide_file(source, loans)
    import_card(target, card, scale="600,50,20")
    import_card(target, card, loans, None, "calibrated", **OUTCOME)
    assert export_scorecard_csv(target.context, PRODUCT, 1) == card
    for product in (PRODUCT, "calibrated"):
        assert list_scores(target, loans, product) == [result["score"] for result in expected]


def build_usage_card(bound):
    return f"field,bin,points\nusage,<{bound},20\nusage,{bound}+,0\n".encode()


def build_usage_loans(value_format):
    rows = (f"{value_format(index % 97)},{int(index % 5 == 0)}" for index in range(300))
    return "\n".join(["usage,bad", *rows]).encode()


def test_percent_and_fraction_mismatch_is_refused(target):
    fractions, percentages = build_usage_loans(lambda value: value / 100), build_usage_loans("{}%".format)
    with pytest.raises(InvalidInput, match="usage holds fractions"):
        import_card(target, build_usage_card("30%"), fractions, **OUTCOME)
    with pytest.raises(InvalidInput, match="usage holds percentages"):
        import_card(target, build_usage_card("0.3"), percentages, **OUTCOME)
    import_card(target, build_usage_card("30%"))
    assert list_scores(target, percentages)[29:31] == [20, 0]
    with pytest.raises(InvalidInput, match="holds fractions"):
        decide_file(target, fractions)


def test_loans_in_one_range_get_a_note(target):
    result = import_card(target, build_usage_card("3000"), build_usage_loans(str), **OUTCOME)
    assert any(note.startswith("usage: all the loans are in one range") for note in result["notes"])


def test_exported_yes_no_field_is_scored_after_import(target):
    loans = build_loans(1000)[0].replace(b"housing", b"is_owner").replace(b",own,", b",yes,")
    loans = loans.replace(b",rent,", b",no,").replace(b",hostel,", b",no,")
    train_on_csv(target, loans, spec='target = "bad"\nbad = ["1"]\nfields.is_owner.force = true')
    card = export_scorecard_csv(target.context, PRODUCT, 1)
    assert b"is_owner,yes," in card
    import_card(target, card, scale="600,50,20", product="imported")
    for content in (loans, loans.replace(b",yes,", b",1,").replace(b",no,", b",0,")):
        assert list_scores(target, content, "imported") == list_scores(target, content)


def test_policy_without_scale_is_refused(target):
    import_card(target)
    with pytest.raises(InvalidInput, match=r"scale: is required.*score = 200, odds = 10, double = 15"):
        set_policy(target.context, PRODUCT, "cutoff.score = 210", "test")
    for scale in ("score = 200, odds = 10, double = 15", "score = 600"):
        assert set_policy(target.context, PRODUCT, f"cutoff.score = 210\nscale = {{ {scale} }}", "test")[
            "live"
        ]


def test_challenger_policy_without_scale_is_refused(target):
    import_card(target)
    promote_version(target.context, PRODUCT, 1, "test", "The card has no past loans.")
    with pytest.raises(InvalidInput, match="scale: is required"):
        start_challenger(target.context, policy="cutoff.score = 210")


@pytest.mark.parametrize(
    ("rows", "value", "expected_text"),
    [
        ("usage,<75,0\n,75-90,40\n,90+,10", 72, "Usage is too low"),  # above the loans' median
        ("usage,0-20,0\n,20-70,10\n,[70; 90],40", 95, "Usage is too high"),  # above every row
    ],
)
def test_reason_points_to_the_best_range(target, rows, value, expected_text):
    import_card(target, f"field,bin,points\n{rows}\n".encode(), build_usage_loans(str), **OUTCOME)
    (decision,) = decide_file(target, f"usage,id\n{value},a\n".encode())
    assert [reason["text"] for reason in decision["reasons"] if reason["points"]] == [expected_text]
