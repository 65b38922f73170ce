"""Identifying a file's format from its first bytes."""

import codecs
import re
from contextlib import suppress
from typing import Literal

lazy import puremagic

from app.intake.formats.sources import Source, build_unreadable_file_error, iter_byte_blocks

StatisticalFormat = Literal["sas7bdat", "xport", "sav", "dta"]
FileFormat = Literal["text", "workbook", "parquet"] | StatisticalFormat

_HEAD_BYTES = 2_048
_SUPPORTED_SIGNATURES: dict[bytes, FileFormat] = {
    rb"PAR1\x15": "parquet",
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": "workbook",
    rb"\0{12}\xc2\xea\x81\x60": "sas7bdat",
    rb"HEADER RECORD\*{7}LIB": "xport",
    rb"\$FL[23]@\(#\)": "sav",
    rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01[\0\x01]": "dta",
}
# Formats that puremagic lacks, and text formats: its shortest signatures also match CSV headers such as "BMI".
_UNSUPPORTED_SIGNATURES = {
    rb"(?i)(?:\s*%[^\n]*\n)*+\s*@relation\s": "Weka ARFF",
    rb"\x09[\0\x02\x04][\x04\x06]\0.\0|\x09[\x02\x04]\x06\0": "Excel 2 to 4 worksheet",
    rb"\0{12}\xc2\xea\x81\x63": "SAS catalog",
    rb"\*\*COMPRESSED\*\*": "SAS CPORT",
    rb".{40,42}ASCII SPSS PORT FILE": "SPSS portable",
    rb"RD[AX][23]\n|X\n\0\0\0[\x02\x03]": "R data",
    rb"ARROW1\0|FEA1\0": "Arrow or Feather",
    rb"Obj\x01": "Avro",
    rb"[\x03\x83\x8b].[\x01-\x0c][\x01-\x1f]...\0": "dBASE",
    rb"%PDF-": "PDF",
    rb"\{\\rtf": "RTF",
    rb"(?i)\s*<(?:!doctype html|html[\s>]|table(?:\s|>\s*<))": "HTML",
    rb"\s*<\?xml": "XML",
}
_CONTROL_BYTE_PATTERN = re.compile(rb"[\0-\x08\x0e-\x19]")


def _identify_unsupported_format(head: bytes) -> str | None:
    for pattern, name in _UNSUPPORTED_SIGNATURES.items():
        if re.match(pattern, head.removeprefix(codecs.BOM_UTF8), re.DOTALL):
            return name
    is_utf16 = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or not (
        any(head[:16:2]) and any(head[1:16:2])
    )
    if is_utf16 or head.startswith(codecs.BOM_UTF8) or not _CONTROL_BYTE_PATTERN.search(head):
        return None
    with suppress(puremagic.PureError):
        for match in puremagic.magic_string(head):
            is_distinctive = len(match.byte_match) > 2 or not match.byte_match.isascii()
            if match.offset == 0 and is_distinctive:
                return str(match.name)
    return None


def detect_format(source: Source, encoding: str | None) -> FileFormat:
    """Return the format of `source`. Raise an error that names the format if it is known but unsupported."""
    head = next(iter_byte_blocks(source), b"")[:_HEAD_BYTES]
    for pattern, file_format in _SUPPORTED_SIGNATURES.items():
        if re.match(pattern, head):
            return file_format
    if "16" not in (encoding or "") and (name := _identify_unsupported_format(head)):
        raise build_unreadable_file_error(
            f"The file's format is not supported: {name}. "
            "Export the table as CSV, Excel (.xlsx) or Parquet, or extract it if this is an archive."
        )
    return "text"
