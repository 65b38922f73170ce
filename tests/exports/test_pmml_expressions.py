import random
from xml.etree import ElementTree

import numpy as np
import pytest

from app.exports.pmml_expressions import PmmlCompiler, build_element, render_term
from tests.support.expressions import (
    VARIABLES,
    bind_variable,
    check_text,
    compile_texts,
    encode_rows,
    generate_expression,
    generate_rows,
)

NUMBER_TYPE = {"optype": "continuous", "dataType": "double"}


def build_document(texts):
    """Return a constant model with one output for each of `texts`. Its inputs are encoded as numbers."""
    derived_fields = []

    def define_field(term):
        name = f"step_{len(derived_fields)}"
        derived_fields.append(build_element("DerivedField", render_term(term), name=name, **NUMBER_TYPE))
        return name

    compiler = PmmlCompiler(bind_variable, lambda variable: variable.name, define_field)
    terms = [compiler.get_term(compiler.add_result(check_text(text))) for text in texts]
    outputs = (
        build_element(
            "OutputField",
            render_term(term),
            name=f"result_{index}",
            feature="transformedValue",
            **NUMBER_TYPE,
        )
        for index, term in enumerate(terms)
    )
    model = build_element(
        "RegressionModel",
        build_element("MiningSchema", *(build_element("MiningField", name=name) for name in VARIABLES)),
        build_element("Output", *outputs),
        build_element("LocalTransformations", *derived_fields),
        build_element("RegressionTable", intercept="0"),
        functionName="regression",
    )
    fields = (build_element("DataField", name=name, **NUMBER_TYPE) for name in VARIABLES)
    parts = build_element("Header"), build_element("DataDictionary", *fields), model
    return ElementTree.tostring(
        build_element("PMML", *parts, xmlns="http://www.dmg.org/PMML-4_4", version="4.4")
    )


@pytest.mark.filterwarnings("ignore:DataFrame is highly fragmented")
def test_jpmml_agrees_with_evaluator(evaluate_pmml):
    generator = random.Random(5)
    texts = [
        generate_expression(generator, generator.choice("NNNBBBDT"), index % 3 + 1) for index in range(150)
    ]
    values = encode_rows(generate_rows(generator, 30))
    outputs = evaluate_pmml(
        build_document(texts), [dict(zip(VARIABLES, row, strict=True)) for row in values.tolist()]
    )
    for index, expected in enumerate(compile_texts(texts).evaluate(values)):
        actual = outputs[f"result_{index}"].to_numpy(np.float64)
        np.testing.assert_allclose(actual, expected, rtol=1e-12, err_msg=texts[index])
