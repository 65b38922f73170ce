"""A points card as a PMML 4.4 Scorecard with reason codes."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from datetime import date
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from app.errors import InvalidInput
from app.exports.pmml_expressions import PmmlCompiler, Term, build_element, guard_missing, render_term
from app.exports.points_card import FLAG_TOKENS, CardField, Points, PointsCard, describe_card
from app.expressions.checker import Variable
from app.schema.derived import TODAY
from app.schema.fields import Field
from app.schema.readers import MAX_ABSOLUTE_VALUE
from app.scoring.results import MAX_REASONS
from app.statistics.scale import MAX_LOG_ODDS, PD_DIGITS, ROUNDING_OFFSET

_TYPES = frozendict(
    number={"optype": "continuous", "dataType": "double"},
    category={"optype": "categorical", "dataType": "string"},
    date={"optype": "ordinal", "dataType": "date"},
)
_EPOCH = date(1970, 1, 1)
_NO_REASON_OFFSET = 1e9  # above any total of points
_NON_XML_CHARACTER = re.compile(r"[^\t\n\r -\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_REASONS_NOTE = (
    "Reason codes rank the points lost against the reference population. An application that loses none has no "
    "reason code here, whereas Lendscore then compares it with better applicants."
)


def render_card_pmml(card: PointsCard) -> bytes:
    document = _CardRenderer(card).render()
    ElementTree.indent(document)
    text = ElementTree.tostring(document, "unicode")
    if match := _NON_XML_CHARACTER.search(text):
        raise InvalidInput(
            f"A name or a level has the character U+{ord(match[0]):04X}, which XML cannot hold."
        )
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{text}\n'.encode()


def _build_mapping(field_name: str, output_type: str, pairs: Iterable[tuple[str, str]]) -> Element:
    rows = (
        build_element("row", build_element("input", text=source), build_element("output", text=result))
        for source, result in pairs
    )
    return build_element(
        "MapValues",
        build_element("FieldColumnPair", field=field_name, column="input"),
        build_element("InlineTable", *rows),
        outputColumn="output",
        dataType=output_type,
    )


def _combine_predicates(operator: str, predicates: list[Element]) -> Element:
    if len(predicates) > 1:
        return build_element("CompoundPredicate", *predicates, booleanOperator=operator)
    return predicates[0] if predicates else build_element("True")


class _CardRenderer:
    def __init__(self, card: PointsCard) -> None:
        self._card = card
        self._inputs = {field.name: field for field in card.inputs}
        self._used_names = {*self._inputs, *(card_field.field.name for card_field in card.fields)}
        self._today_name = self._reserve_name(TODAY.name)
        self._derived_fields: list[Element] = []
        self._compiler = PmmlCompiler(
            card.derived_program.bind_variable, self._load_variable, self._define_term
        )
        self._code_counts = Counter(card_field.reason_code for card_field in card.fields)
        self._no_reason_code = "none"
        while self._no_reason_code in self._code_counts:
            self._no_reason_code += "_"

    def render(self) -> Element:
        card, paragraphs = self._card, [*describe_card(self._card), _REASONS_NOTE]
        input_types = {field.name: "category" if field.flag else field.type for field in card.inputs}
        if card.uses_today:
            input_types[self._today_name] = "date"
            paragraphs.append(f"PMML has no clock: send the date of the decision as {self._today_name}.")
        characteristics = self._render_characteristics()
        scorecard = build_element(
            "Scorecard",
            build_element("MiningSchema", *(build_element("MiningField", name=name) for name in input_types)),
            self._render_outputs(),
            build_element("LocalTransformations", *self._derived_fields),
            characteristics,
            modelName=card.title,
            functionName="regression",
            initialScore=repr(card.base_points),
            useReasonCodes="true",
            reasonCodeAlgorithm="pointsBelow",
            baselineMethod="mean",
        )
        data_fields = (
            build_element(
                "DataField",
                build_element("Value", value="", property="missing"),
                name=name,
                **_TYPES[field_type],
            )
            for name, field_type in input_types.items()
        )
        header = build_element(
            "Header",
            build_element("Application", name="Lendscore"),
            *(build_element("Annotation", text=paragraph) for paragraph in paragraphs),
        )
        return build_element(
            "PMML",
            header,
            build_element("DataDictionary", *data_fields),
            scorecard,
            xmlns="http://www.dmg.org/PMML-4_4",
            version="4.4",
        )

    def _reserve_name(self, name: str) -> str:
        """Inputs, derived fields and outputs share one namespace, in which the card's fields keep their names."""
        while name in self._used_names:
            name += "_"
        self._used_names.add(name)
        return name

    def _define_field(self, expression: Element, field_type: str = "number", name: str | None = None) -> str:
        name = name or self._reserve_name(f"step_{len(self._derived_fields) + 1}")
        self._derived_fields.append(
            build_element("DerivedField", expression, name=name, **_TYPES[field_type])
        )
        return name

    def _define_term(self, term: Term) -> str:
        return self._define_field(render_term(term))

    def _define_ordinal(self, date_name: str) -> str:
        epoch_year = build_element("Constant", text=str(_EPOCH.year), dataType="integer")
        days = build_element("Apply", render_term(date_name), epoch_year, function="dateDaysSinceYear")
        ordinal = "+", self._define_field(days), float(_EPOCH.toordinal())
        return self._define_term(guard_missing([date_name], ordinal))

    def _define_flag(self, text_name: str) -> str:
        lowercase = render_term(guard_missing([text_name], ("lowercase", text_name)))
        numbers = ((token, str(number)) for number, tokens in enumerate(FLAG_TOKENS) for token in tokens)
        return self._define_field(
            _build_mapping(self._define_field(lowercase, "category"), "double", numbers)
        )

    def _load_variable(self, variable: Variable) -> Term:
        if variable == TODAY:
            return self._define_ordinal(self._today_name)
        if variable.type == "text":
            codes = ((level, str(code)) for code, level in enumerate(self._inputs[variable.name].levels))
            return self._define_field(_build_mapping(variable.name, "double", codes))
        return self._define_number(self._inputs[variable.name])

    def _define_number(self, field: Field) -> str:
        """Return the name of a field that has the sent number, date or flag `field` as a number."""
        if field.type == "date":
            return self._define_ordinal(field.name)
        return self._define_flag(field.name) if field.flag else field.name

    def _define_scored_value(self, card_field: CardField) -> str:
        """Return the name of the field that the attributes of `card_field` test."""
        field, expression = card_field.field, card_field.expression
        if expression is None:
            return field.name if field.type == "category" else self._define_number(field)
        term = self._compiler.get_term(self._compiler.add_result(expression))
        if field.type != "category":
            bounded = "if", ("lessOrEqual", ("abs", term), MAX_ABSOLUTE_VALUE), term
            return self._define_field(render_term(guard_missing([term], bounded)), name=field.name)
        texts = (
            self._card.derived_program.texts_by_name[field.name]
            if expression.variable
            else self._compiler.text_codes
        )
        pairs = ((repr(float(code)), text) for code, text in enumerate(texts))
        return self._define_field(
            _build_mapping(self._define_term(term), "string", pairs), "category", field.name
        )

    def _render_characteristics(self) -> Element:
        characteristics = build_element(
            "Characteristics", *map(self._render_characteristic, self._card.fields)
        )
        if characteristics.find("*/Attribute[@reasonCode]") is not None or not self._card.fields:
            # It scores nothing, and keeps the total of `_no_reason_code` negative, so that it is never returned.
            characteristics.append(
                build_element(
                    "Characteristic",
                    build_element("Attribute", build_element("True"), partialScore="0"),
                    name=self._reserve_name("no_reason"),
                    reasonCode=self._no_reason_code,
                    baselineScore=repr(-_NO_REASON_OFFSET),
                )
            )
        return characteristics

    def _render_characteristic(self, card_field: CardField) -> Element:
        name = self._define_scored_value(card_field)

        def build_test(operator: str, value: str | float) -> Element:
            return build_element("SimplePredicate", field=name, operator=operator, value=str(value))

        # The first attribute whose predicate is true applies.
        attributes = [
            (build_element("SimplePredicate", field=name, operator="isMissing"), card_field.missing)
        ]
        attributes += (
            (_combine_predicates("or", [build_test("equal", value) for value in values]), points)
            for points, values in card_field.values.items()
        )
        attributes += ((build_test("lessThan", bound), points) for bound, points in card_field.ranges)
        attributes.append((build_element("True"), card_field.other))
        return build_element(
            "Characteristic",
            *(self._render_attribute(card_field, predicate, points) for predicate, points in attributes),
            name=card_field.field.name,
            reasonCode=card_field.reason_code,
            baselineScore=repr(card_field.reference_points),
        )

    def _render_attribute(self, card_field: CardField, predicate: Element, points: Points) -> Element:
        attribute = build_element("Attribute", predicate, partialScore=repr(points.value))
        # PMML would count these as reasons, or subtract their gain from another field's loss.
        is_gain = points.value > card_field.reference_points
        if not points.is_reason and (not is_gain or self._code_counts[card_field.reason_code] > 1):
            attribute.set("reasonCode", self._no_reason_code)
        return attribute

    def _render_outputs(self) -> Element:
        outputs, scale = build_element("Output"), self._card.scale

        def add_output(name: str, term: Term | None = None, **attributes: str) -> str:
            children = [] if term is None else [render_term(term)]
            defaults = {"name": self._reserve_name(name), **_TYPES["number"], "feature": "transformedValue"}
            outputs.append(build_element("OutputField", *children, **defaults | attributes))
            return defaults["name"]

        points = add_output("points", feature="predictedValue")
        add_output("score", ("floor", ("+", points, ROUNDING_OFFSET)), dataType="integer")
        log_odds = "-", ("/", ("-", scale.score, points), scale.points_per_log_odds), math.log(scale.odds)
        odds = "exp", ("min", ("max", log_odds, -MAX_LOG_ODDS), MAX_LOG_ODDS)
        pd = add_output("unrounded_pd", ("/", 1.0, ("+", 1.0, ("/", 1.0, odds))), isFinalResult="false")
        unit = "pow", 10.0, ("-", PD_DIGITS - 1.0, ("floor", ("log10", pd)))
        add_output("pd", ("/", ("rint", ("*", pd, unit)), unit))
        for rank in range(1, MAX_REASONS + 1):
            add_output(f"reason_{rank}", feature="reasonCode", rank=str(rank), **_TYPES["category"])
        return outputs
