"""Decorators that add the spec and file-reading options to the commands that take a data file."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from app.cli.common import read_toml
from app.schema.data_options import PUBLIC_SPEC_OPTIONS, READ_OPTIONS, DataOption
lazy from app.schema.spec import Spec, build_spec

Options = Mapping[str, Any]
Command = Callable[..., None]

DataFileArgument = Annotated[
    Path,
    typer.Argument(
        metavar="FILE", help="CSV or other text (gzip too), Excel, SAS, SPSS, Stata, Parquet or JSON Lines."
    ),
]
_SPEC_FILE_OPTION = DataOption(
    "spec", Path, "FILE", "A spec, as `inspect` prints it. Other options overrule it."
)


def _build_parameter(option: DataOption) -> inspect.Parameter:
    is_flag = option.value_type is bool
    typer_option = typer.Option(
        "--" + option.name.replace("_", "-"), metavar=option.metavar, help=option.help
    )
    return inspect.Parameter(
        option.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=False if is_flag else None,
        annotation=Annotated[bool if is_flag else option.value_type | None, typer_option],
    )


def _add_options(options: Sequence[DataOption], command: Command) -> Command:
    parameters = [
        parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for name, parameter in inspect.signature(command).parameters.items()
        if name != "options"
    ]
    parameters += map(_build_parameter, options)

    @functools.wraps(command)
    def run_command(**arguments: object) -> None:
        option_values = {option.name: arguments.pop(option.name) for option in options}
        command(options=option_values, **arguments)

    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command


def add_data_options(command: Command) -> Command:
    """Add the `DATA…` options to `command`, which receives their values in its `options` parameter."""
    return _add_options((_SPEC_FILE_OPTION, *PUBLIC_SPEC_OPTIONS, *READ_OPTIONS), command)


def add_read_options(command: Command) -> Command:
    """Add only the file-reading options to `command`, which receives their values in `options`."""
    return _add_options(READ_OPTIONS, command)


def split_spec_option(options: Options) -> tuple[str | None, dict[str, object]]:
    """Return the TOML text of the `--spec` file, if there is one, and the options that override it."""
    overrides = dict(options)
    spec_path = overrides.pop("spec")
    return read_toml(spec_path) if spec_path else None, overrides


def build_spec_from_options(options: Options) -> Spec:
    return build_spec(*split_spec_option(options))
