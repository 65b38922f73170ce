"""The editor's tables: the policy key and the label of each column."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from app.console.policy_editor.cells import CellKind

NAME = "_name"  # the column of a row's key, in a table of layout "named"
VALUE = "_value"  # the column of a row that is one value, and not a table


class Column(NamedTuple):
    key: str  # a dotted path within the row
    label: str
    kind: CellKind = "text"
    choices: tuple[tuple[str, str], ...] = ()  # (text, label) pairs of a select
    default: str = ""  # the text of the policy's default value, which an empty cell stands for
    placeholder: str = ""


class Table(NamedTuple):
    name: str
    path: str  # the dotted path of its rows in the policy
    layout: Literal["single", "ordered", "named"]
    title: str
    row_label: str
    hint: str
    columns: tuple[Column, ...]

    def add_term_columns(self, term_names: Sequence[str]) -> Table:
        if self.name != "terms":
            return self
        return self._replace(columns=(*self.columns, *(Column(name, name, "scalar") for name in term_names)))


def _build_action_column(key: str, label: str, *actions: str) -> Column:
    choices = (("", "Refer"), *((action, action.capitalize()) for action in actions))
    return Column(key, label, choices=choices, default="refer")


def _build_choices(*texts: str) -> tuple[tuple[str, str], ...]:
    return (("", ""), *((text, text.capitalize()) for text in texts))


CUTOFF_DEFINITIONS = ("cutoff.score", "cutoff.pd", "cutoff.approval_rate")

# fmt: off
TABLES = {table.name: table for table in (
    Table("cutoff", "", "single", "Cut-off", "Cut-off",
          "Give a score, a PD or an approval rate. With none, the cut-off is at break-even.", (
        Column("cutoff.score", "Lowest score that passes", "scalar"),
        Column("cutoff.pd", "Or highest PD (0 to 1)", "scalar"),
        Column("cutoff.approval_rate", "Or approval rate (0 to 1)", "scalar"),
        Column("cutoff.loss_to_gain", "Loss-to-gain ratio", "scalar", placeholder="5"),
        Column("review.below", "Points under to refer", "scalar", placeholder="0"),
        Column("review.above", "Points over to refer", "scalar", placeholder="0"),
    )),
    Table("segments", "cutoff.segments", "ordered", "Segments", "Segment",
          "The first segment that matches replaces the cut-off. Give a score or a PD.", (
        Column("when", "Condition", "expression", placeholder="channel = 'broker'"),
        Column("score", "Cut-off score", "scalar"),
        Column("pd", "Or PD", "scalar"),
    )),
    Table("rules", "rules", "ordered", "Rules", "Rule",
          "A rule fires when its condition is true, and can only make a decision stricter.", (
        Column("code", "Code"),
        Column("when", "Condition", "expression", placeholder="loan_amount > 20000"),
        Column("action", "Action", choices=_build_choices("refer", "reject")),
        Column("reason", "Reason for the applicant"),
        _build_action_column("if_missing", "If a value is missing", "reject", "pass"),
        Column("overridable", "Overridable", "scalar", (("", "Yes"), ("false", "No")), "true"),
    )),
    Table("terms", "terms", "ordered", "Terms", "Terms row",
          "The first row that matches gives the terms; the last row has no condition. "
          "A value is a number or an expression, with text in 'single quotes'.", (
        Column("when", "Condition", "expression", placeholder="score >= 600"),
    )),
    Table("offer", "offer", "single", "Counter-offer", "Counter-offer",
          "A rejection carries the largest amount that would be approved. Leave empty for no offers.", (
        Column("amount.field", "Amount field"),
        Column("amount.lowest", "Lowest amount", "scalar"),
        Column("amount.step", "Step", "scalar"),
        Column("amount.highest", "Highest amount", "scalar", placeholder="Optional"),
        Column("term.field", "Term field", placeholder="Optional"),
        Column("term.values", "Term values", "list", placeholder="Separated by commas"),
    )),
    Table("recompute", "offer.recompute", "named", "Recomputed fields", "Recomputed field",
          "Sent fields that change with a counter-offer's amount or term.", (
        Column(NAME, "Field"),
        Column(VALUE, "Expression", "expression"),
    )),
    Table("inputs", "inputs", "named", "Inputs", "Input",
          "Fields that callers send, which the training file need not have.", (
        Column(NAME, "Name"),
        Column("label", "Label"),
        Column("type", "Type", choices=_build_choices("number", "boolean", "date", "category")),
        Column("levels", "Levels, separated by commas", "list"),
        Column("required", "Required", "scalar", (("", "No"), ("true", "Yes")), "false"),
        Column("protected_as", "Protected as"),
    )),
    Table("derived", "derived", "named", "Derived fields", "Derived field",
          "Named expressions, for use in any other.", (
        Column(NAME, "Name"),
        Column(VALUE, "Expression", "expression", placeholder="loan_amount / income"),
    )),
    Table("grades", "grades", "named", "Grades", "Grade",
          "The lowest grade also takes every score below it.", (
        Column(NAME, "Name"),
        Column(VALUE, "Lowest score", "scalar"),
    )),
    Table("defaults", "", "single", "Built-in checks", "Built-in checks",
          "What these lead to, and the protected fields that segments and terms may use.", (
        _build_action_column("missing_value", "Approval depends on a blank", "reject", "pass"),
        _build_action_column("far_out_of_range", "Implausible number", "reject"),
        _build_action_column("history.earlier_default", "Earlier default", "reject", "pass"),
        Column("allow_protected", "Allowed protected fields", "list", placeholder="None"),
    )),
    Table("tests", "tests", "ordered", "Tests", "Test",
          "A policy whose tests fail cannot be saved. Each changes a typical application, one field to a line.", (
        Column("name", "Name"),
        Column("application", "Application", "pairs", placeholder="field = value"),
        Column("expect.decision", "Expected decision", choices=_build_choices("approve", "refer", "reject")),
        Column("expect.reason", "Expected reason code"),
        Column("expect.terms", "Expected terms", "pairs"),
    )),
)}
# fmt: on
