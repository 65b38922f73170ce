import shutil

import pytest


@pytest.fixture(scope="package")
def evaluate_pmml():
    """`evaluate_pmml(document, rows)` returns the outputs of JPMML-Evaluator as a data frame."""
    if shutil.which("java") is None:
        pytest.skip("Java is not installed")
    import pandas as pd
    from jpmml_evaluator import make_evaluator
    from jpmml_evaluator.py4j import Py4JBackend

    backend = Py4JBackend()

    def evaluate(document, rows):
        evaluator = make_evaluator(document, backend).verify()
        names = [field.getName() for field in evaluator.getInputFields()]
        frame = pd.DataFrame([[row[name] for name in names] for row in rows], columns=names, dtype=object)
        outputs, errors = evaluator.evaluateAll(frame, error_col=None, parallelism=1)
        assert errors is None, errors.dropna().iloc[0]
        return outputs

    yield evaluate
    Py4JBackend.destroyGateway()
