"""How long the console's binning page takes on an upload of simulated loans."""

import argparse
from functools import partial

import numpy as np
import polars as pl

from app.simulation.portfolio import loans_csv
from benchmarks.environment import DATABASES, BenchmarkEnvironment
from benchmarks.markdown import print_markdown
from benchmarks.timing import measure_median_seconds
from tests.console.client import ConsoleClient

REPEAT_COUNT = 5
FORM = {"target": "bad", "values_of": "bad", "bad": "1", "role:ratio": "feature", "role:dealer": "feature"}
FIELDS = {"ratio": "a number with no repeated value", "dealer": "2,000 levels", "sector": "a few levels"}


def generate_loans(loan_count):
    random = np.random.default_rng(0)
    dealers = [f"dealer {code}" for code in random.integers(2000, size=loan_count)]
    frame = pl.read_csv(loans_csv(loan_count), infer_schema=False)
    return (
        frame.with_columns(ratio=random.normal(size=loan_count), dealer=pl.Series(dealers))
        .write_csv()
        .encode()
    )


def measure_pages(deployment, content):
    with ConsoleClient(deployment.start_server("--no-worker")) as admin:
        admin.sign_in(deployment.keys["admin"], "/console/sign-in?next=/console/keys")
        upload_url = admin.upload_loans(content, "new")

        def request_page(url, form=None):
            response = admin.get(url) if form is None else admin.post(url, data={"csrf": admin.csrf} | form)
            if 'role="alert"' in response.raise_for_status().text or ("/bins" in url) != (
                "/bins" in response.url.path
            ):
                raise RuntimeError(f"{url} shows an error")

        def build_bins_url(field):
            return f"{upload_url.replace('?', '/bins?')}&field={field}"

        requests = {
            "Check the fields, and store their counts": partial(request_page, upload_url, FORM),
            **{
                f"Bins of {text}": partial(request_page, build_bins_url(field))
                for field, text in FIELDS.items()
            },
            "Move an edge, and show the bins": partial(
                request_page, build_bins_url("ratio"), {"edge": "0.1234"}
            ),
        }
        return [
            (name, *(f"{1000 * measure_median_seconds(request, count):,.0f}" for count in (1, REPEAT_COUNT)))
            for name, request in requests.items()
        ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--loans", type=int, default=150_000)
    parser.add_argument("--database", action="append", choices=DATABASES)
    arguments = parser.parse_args()
    content = generate_loans(arguments.loans)
    with BenchmarkEnvironment(("logit",)) as environment:
        for database in arguments.database or DATABASES:
            with environment.create_deployment(database) as deployment:
                rows = measure_pages(deployment, content)
            print_markdown((f"Page, on {database}", "First, ms", f"Median of {REPEAT_COUNT}, ms"), rows)


if __name__ == "__main__":
    main()
