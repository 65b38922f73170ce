"""The options that override a spec, from which the CLI options and the API and console forms are built.

Each is a key of `Spec` or `ReadOptions`, which validate its value. The CLI imports this module at start-up,
so it must not import pydantic or NumPy.
"""

from typing import Any, NamedTuple


class DataOption(NamedTuple):
    name: str
    value_type: Any  # bool for a flag, list[str] for a repeatable option
    metavar: str | None = None
    help: str = ""
    console_only: bool = False
    resets_with_target: bool = False  # a request that names the target does not inherit the stored value

    @property
    def is_repeatable(self) -> bool:
        return bool(self.value_type == list[str])


SPEC_OPTIONS = (
    DataOption("target", str, "COLUMN", "The column that holds the outcome."),
    DataOption("bad", list[str], "VALUE", "A value of the target that means bad. Repeatable."),
    DataOption("good", list[str], "VALUE", "A value that means good; any other is left out. Repeatable."),
    DataOption("id", list[str], "COLUMN", "An id: loans that share one are never split. Repeatable."),
    DataOption("date", str, "COLUMN", "The application date: the latest loans become the test sample."),
    DataOption("weight", str, "COLUMN", "How many real loans each row stands for."),
    DataOption(
        "bad_rate",
        float,
        "P",
        "The population's bad rate, if the file oversamples bads.",
        resets_with_target=True,
    ),
    DataOption(
        "monotone",
        str,
        "MODE",
        "auto (default) gives each field a direction; none keeps only the spec's.",
        resets_with_target=True,
    ),
    DataOption("score_protected", bool, None, "Also score sex, age and the like.", resets_with_target=True),
    DataOption("window_months", int, console_only=True),
    DataOption("protected_checked", bool, console_only=True),
)
PUBLIC_SPEC_OPTIONS = tuple(option for option in SPEC_OPTIONS if not option.console_only)  # CLI and API
READ_OPTIONS = (
    DataOption("no_header", bool, None, "The first row is data; columns are column_1, column_2, ..."),
    DataOption("encoding", str, "NAME", "The text's encoding, if not UTF-8: windows-1252, for one."),
    DataOption("sheet", str, "NAME", "The workbook's sheet, by name or position. Default: the largest."),
    DataOption("separator", str, "NAME", "comma, semicolon, tab, pipe or space, if it is not recognised."),
    DataOption("decimal", str, "MARK", "point or comma, where the file does not settle 1.200."),
    DataOption("date_order", str, "ORDER", "dmy, mdy or ymd, where the file does not settle 03/04/2020."),
)
