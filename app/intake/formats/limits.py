"""Input size limits. Each is above the size of real loan files and below what exhausts a server's memory."""

from app.errors import TooLarge

MAX_COLUMNS = 2_000
MAX_LINE_CHARACTERS = 4_000_000
# The next three apply to a file that is read at once. A file that is scored in chunks may have any length.
MAX_ROWS = 20_000_000
MAX_CELLS = 250_000_000
MAX_UNCOMPRESSED_BYTES = 2_000_000_000
# Loan data compresses about 10:1; only padding reaches ratios in the hundreds.
MAX_COMPRESSION_RATIO = 200
_RATIO_EXEMPT_BYTES = 50_000_000
# A workbook's reader allocates every cell from A1 to the last row and column in use.
MAX_SHEET_CELLS_PER_VALUE = 100
SPARSITY_EXEMPT_CELLS = 5_000_000


def check_shape(row_count: int, column_count: int) -> None:
    if column_count > MAX_COLUMNS:
        raise TooLarge(f"The file has more than {MAX_COLUMNS:,} columns.")
    if row_count > MAX_ROWS:
        raise TooLarge(f"The file has more than {MAX_ROWS:,} rows.")
    if row_count * column_count > MAX_CELLS:
        raise TooLarge(f"The file has more than {MAX_CELLS:,} cells. Leave out some columns or rows.")


def check_size(uncompressed_bytes: float) -> None:
    if uncompressed_bytes > MAX_UNCOMPRESSED_BYTES:
        raise TooLarge(f"The file holds more than {MAX_UNCOMPRESSED_BYTES // 10**9} GB of data.")


def check_compression_ratio(compressed_bytes: int, uncompressed_bytes: int) -> None:
    if uncompressed_bytes > max(_RATIO_EXEMPT_BYTES, MAX_COMPRESSION_RATIO * compressed_bytes):
        raise TooLarge(f"The file unpacks to more than {MAX_COMPRESSION_RATIO} times its size.")
