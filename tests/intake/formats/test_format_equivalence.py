"""Every file format and locale gives the same loans and the same applications."""

import gzip
import io

import numpy as np
import polars as pl
import pytest
import xlsxwriter

from app.intake.datasets.applications import list_field_names, read_application_ids, read_applications
from app.intake.formats.tables import read_chunks
from app.schema.normaliser import Normaliser
from app.schema.spec import ReadOptions


def write_csv(frame, **options):
    return frame.write_csv(**options).encode()


def format_columns(frame, **formatters):
    return frame.with_columns(
        pl.Series(name, list(map(formatter, frame[name]))) for name, formatter in formatters.items()
    )


def write_european_csv(frame):
    swap_marks = str.maketrans(",.", ".,")
    frame = format_columns(
        frame,
        amount=lambda value: f"{value:,.2f} €".translate(swap_marks),
        income=lambda value: f"{value:,}".translate(swap_marks),
        rate=lambda value: f"{value} %".translate(swap_marks),
        applied=lambda day: f"{day:%d.%m.%Y}",
        guarantor={"yes": "Oui", "no": "Non"}.get,
    )
    return write_csv(frame, separator=";", line_terminator="\r\n")


def write_us_csv(frame):
    return write_csv(
        format_columns(
            frame,
            amount="${:,.2f}".format,
            income="{:,}".format,
            rate="{}%".format,
            applied=lambda day: f"{day.month}/{day.day}/{day.year}",
            guarantor={"yes": "TRUE", "no": "FALSE"}.get,
            bad="{:.2f}".format,
        )
    )


def write_uppercase_csv(frame):
    frame = format_columns(frame, housing=lambda level: f" {level.upper().replace('É', 'E')} ")
    return write_csv(frame.rename(lambda name: f" {name.upper().replace('_', ' ')} "))


def write_report_csv(frame):
    header, *rows = write_csv(frame).splitlines(keepends=True)
    title_rows = b"Loan book\nExported:,2024-02-01\n\n,,Money,,,,,,\n"
    units = b",,(EUR),(EUR),%,,,,\n"
    footer_rows = b",,,,,,,,\nTotal,,123456.7,999,,,,,80\n(300 rows affected)\n"
    return b"".join([title_rows, header, units, *rows[:99], b"\n   \n", header, *rows[99:], footer_rows])


def write_workbook(frame):
    content = io.BytesIO()
    with xlsxwriter.Workbook(content) as workbook:
        workbook.add_worksheet("Read me").write("A1", "The loans are on the next sheet")
        workbook.add_worksheet("Loans").write("B1", "Loan book")
        with_fractions = frame.with_columns(pl.col("rate") / 100)
        with_fractions.write_excel(workbook, "Loans", position="B3", column_formats={"rate": "0.0%"})
    return content.getvalue()


def write_parquet(frame):
    content = io.BytesIO()
    frame.with_columns(pl.col("applied").cast(pl.Datetime), pl.col("bad").cast(float)).write_parquet(content)
    return content.getvalue()


WRITERS = {
    "tabs": lambda frame: write_csv(frame, separator="\t"),
    "pipes": lambda frame: write_csv(frame, separator="|"),
    "spaces": lambda frame: write_csv(frame, separator=" "),
    "quoted": lambda frame: write_csv(frame, quote_style="always"),
    "padded": lambda frame: write_csv(frame, separator=";", quote_style="always").replace(b";", b" ; "),
    "cr line endings": lambda frame: write_csv(frame, line_terminator="\r").rstrip(),
    "trailing separators": lambda frame: write_csv(frame, line_terminator=",\n", quote_style="non_numeric"),
    "declared separator": lambda frame: b"sep=;\n" + write_csv(frame, separator=";"),
    "utf-16": lambda frame: frame.write_csv().encode("utf-16"),
    "gzip": lambda frame: gzip.compress(write_csv(frame, include_bom=True)),
    "reversed": lambda frame: write_csv(frame.select(reversed(frame.columns))),
    "quoted line breaks": lambda frame: write_csv(
        frame.with_columns(pl.col("housing").str.replace(" ", "\r\n"))
    ),
    "units": lambda frame: write_csv(format_columns(frame, income="{} EUR".format)),
    "json lines": lambda frame: frame.write_ndjson().encode(),
    "european locale": write_european_csv,
    "us locale": write_us_csv,
    "uppercase": write_uppercase_csv,
    "titles and totals": write_report_csv,
    "workbook": write_workbook,
    "parquet": write_parquet,
}


@pytest.fixture(scope="module")
def reference_dataset(loan_frame, load_loan_dataset):
    return load_loan_dataset(loan_frame, date="applied").dataset


@pytest.mark.parametrize("variant", WRITERS)
def test_training_file_variant_gives_same_dataset(loan_frame, load_loan_dataset, reference_dataset, variant):
    dataset = load_loan_dataset(WRITERS[variant](loan_frame), date="applied").dataset
    normaliser = Normaliser(dataset.schema)
    column_indices = [normaliser.find_column(field.name) for field in reference_dataset.schema.fields]
    assert [dataset.schema.fields[index].role for index in column_indices] == [
        field.role for field in reference_dataset.schema.fields
    ]
    np.testing.assert_array_equal(dataset.values[:, column_indices], reference_dataset.values)
    np.testing.assert_array_equal(dataset.bad, reference_dataset.bad)
    np.testing.assert_array_equal(dataset.days, reference_dataset.days)


@pytest.mark.parametrize("variant", WRITERS)
def test_scoring_file_variant_gives_same_matrix(loan_frame, reference_dataset, variant):
    tables = list(
        read_chunks(
            WRITERS[variant](loan_frame), ReadOptions(), 128, list_field_names(reference_dataset.schema)
        )
    )
    matrices = [read_applications(table, Normaliser(reference_dataset.schema)) for table in tables]
    assert not any(applications.errors for applications in matrices)
    np.testing.assert_array_equal(
        np.concatenate([matrix.values for matrix in matrices]), reference_dataset.values
    )
    assert [
        application_id
        for table in tables
        for application_id in read_application_ids(table, reference_dataset.schema)
    ] == list(loan_frame["loan_id"])
