"""Small files that expand to very large tables."""

import io

import polars as pl
import xlsxwriter


def build_stray_cell_workbook():
    """A table of two columns, and one cell at HA1048576."""
    content = io.BytesIO()
    with xlsxwriter.Workbook(content) as workbook:
        sheet = workbook.add_worksheet()
        for row_index, row in enumerate(
            [("application_id", "bad"), *((index, index % 2) for index in range(500))]
        ):
            sheet.write_row(row_index, 0, row)
        sheet.write("HA1048576", "note")
    return content.getvalue()


def build_flag_parquet(row_count=500_000, column_count=400):
    content = io.BytesIO()
    flags = pl.int_range(row_count, eager=True) % 50_000 == 0
    pl.DataFrame({f"flag_{index}": flags for index in range(column_count)}).write_parquet(content)
    return content.getvalue()
