"""Editing a policy's TOML through table cells."""

import random
import tomllib

import pytest

from app.console.policy_editor.drafts import Draft, clear_replaced_cutoff, compose_toml, open_tables
from app.console.policy_editor.errors import describe_errors
from app.console.policy_editor.forms import apply_action
from app.errors import InvalidInput
from app.policy.schemas import DEFAULT_POLICY_TOML, parse_policy
from app.simulation.policy import POLICY as DEMO_POLICY

COMMENTED_POLICY = """\
notice = "$reasons"  # legal wording

# About first
[[rules]]
code = "first"  # inline first
action = "refer"
reason = "R"
when = [{ field = "term_months", is = ">", value = 80 }, { field = "region", is = "missing" }]

# About second
[[rules]]
code = "second"
action = "reject"
reason = "R"
when = "loan_amount > 1"

# Detached

# About scale
[scale]
double = 40
"""
LAYOUTS = {
    "default": DEFAULT_POLICY_TOML,
    "demo": DEMO_POLICY,
    "commented": COMMENTED_POLICY,
    "dotted": "\ufeffcutoff.pd = 0.1\nreview.above = 2\ninputs.a.type = 'number'",
    "inline": "cutoff = {score = 1}\nrules = [{code = 'a', action = 'refer', reason = 'R', when = 'true'}]\n",
    "nested": "[inputs.a]\ntype = 'date'\n[[rules]]\ncode = 'a'\n[[rules.when]]\nfield = 'a'\nis = 'missing'\n",
    "interleaved": "[cutoff]\npd = 0.1\n[[rules]]\ncode = 'a'\n[[cutoff.segments]]\npd = 1\n[[rules]]\ncode = 'b'\n",
}


def open_draft(source):
    draft = Draft(source, 1)
    open_tables(draft)
    return draft


def list_filled_cells(draft):
    """Rows that have a name are sorted by it, as their order has no meaning."""
    return {
        name: [
            {key: text for key, text in row.cells.items() if text}
            for row in sorted(rows, key=lambda row: row.cells.get("_name", ""))
            if not row.is_blank
        ]
        for name, rows in draft.rows.items()
    }


@pytest.mark.parametrize("layout", LAYOUTS)
def test_unedited_draft_keeps_text(layout):
    assert compose_toml(open_draft(LAYOUTS[layout])) == LAYOUTS[layout]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_random_edits_read_back_from_toml(layout):
    rng = random.Random(0)
    for _ in range(20):
        draft = open_draft(LAYOUTS[layout])
        for serial_number in range(6):
            table = rng.choice(draft.tables)
            rows, verb = draft.rows[table.name], rng.choice(["add", "add", "up", "down", "remove"])
            apply_action(draft, f"{verb}:{table.name}:{rng.randrange(3)}", "")
            for row in (row for row in rows if row.is_blank or rng.random() < 0.3):
                for column in table.columns:
                    if column.key == "_name":
                        row.cells["_name"] = row.cells.get("_name") or f"name_{serial_number}"
                    elif rng.random() < 0.5:
                        row.cells[column.key] = rng.choice(["", "7", "a = 'b' # c", "x = 0.5"])
        assert list_filled_cells(open_draft(compose_toml(draft))) == list_filled_cells(draft)


def test_moved_rule_keeps_comments_and_list_form():
    draft = open_draft(COMMENTED_POLICY)
    assert "term_months > 80 and" in draft.rows["rules"][0].cells["when"]
    apply_action(draft, "down:rules:0", "")
    toml = compose_toml(draft)
    assert sorted(toml.splitlines()) == sorted(COMMENTED_POLICY.splitlines())
    assert '# About first\n[[rules]]\ncode = "first"' in toml
    assert parse_policy(toml).rules == parse_policy(COMMENTED_POLICY).rules[::-1]


@pytest.mark.parametrize("removed_count", [1, 2])
def test_removed_rule_keeps_other_comments(removed_count):
    draft = open_draft(COMMENTED_POLICY)
    del draft.rows["rules"][-removed_count:]
    toml = compose_toml(draft)
    assert "About second" not in toml
    assert all(
        text in toml for text in ("# legal wording", "# Detached", "# About scale\n[scale]\ndouble = 40")
    )


def test_typed_score_replaces_pd():
    draft = open_draft("[cutoff]\n# Agreed in May\npd = 0.1\n")
    draft.rows["cutoff"][0].cells["cutoff.score"] = "555"
    clear_replaced_cutoff(draft)
    assert tomllib.loads(compose_toml(draft)) == {"cutoff": {"score": 555}}
    assert "# Agreed in May" in compose_toml(draft)


def test_errors_name_row_and_column_after_blank_row():
    draft = open_draft(COMMENTED_POLICY)
    apply_action(draft, "add:rules", "")
    apply_action(draft, "up:rules:2", "")
    draft.rows["rules"][2].cells["reason"] = ""
    draft.rows["cutoff"][0].cells["review.below"] = "five"
    with pytest.raises(InvalidInput) as raised:
        parse_policy(compose_toml(draft))
    assert [error[:2] for error in describe_errors(raised.value, draft)] == [
        ("Cut-off, Points under to refer", "must be a whole number"),
        ("Rule 3 (second), Reason for the applicant", "is required"),
    ]


def test_duplicate_name_is_an_error():
    draft = open_draft(DEMO_POLICY)
    draft.rows["derived"][1].cells["_name"] = "payment"
    with pytest.raises(InvalidInput) as raised:
        compose_toml(draft)
    assert describe_errors(raised.value, draft)[0][:2] == (
        "Derived field 2 (payment), Name",
        "is already in use",
    )
