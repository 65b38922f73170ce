"""Adding the rule's code and the line of the policy's TOML to errors, whose keys are paths such as rules.3.when."""

import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager

from app.errors import FieldError, InvalidInput
from app.schema.validation import sanitise_name

_HEADER = re.compile(r"\s*(?P<brackets>\[\[?)(?P<path>[\w\"'. -]+)\]\]?\s*(?:#.*)?")
_ASSIGNMENT = re.compile(r"\s*(?P<path>[\w\"'][\w\"'. -]*)=")
_MULTILINE_QUOTES = re.compile("\"\"\"|'''")


@contextmanager
def locate_errors(toml: str) -> Iterator[None]:
    """Re-raise `InvalidInput` with the location of each of its keys in `toml`."""
    try:
        yield
    except InvalidInput as error:
        if not error.errors or not toml:
            raise
        lines_by_key, rule_codes = index_key_lines(toml), _read_rule_codes(toml)
        located_errors = []
        for key, detail in error.errors:
            parts = key.split(".")
            prefixes = [".".join(parts[:count]) for count in range(len(parts), 0, -1)]
            notes = [f"rule '{rule_codes[prefix]}'" for prefix in prefixes if prefix in rule_codes]
            notes += [f"line {lines_by_key[prefix]}" for prefix in prefixes if prefix in lines_by_key][:1]
            located_errors.append(FieldError(key, f"{detail} ({', '.join(notes)})" if notes else detail))
        raise InvalidInput.from_field_errors(*located_errors, code=error.code) from None


def index_key_lines(toml: str) -> dict[str, int]:
    """Map the path of each table and each key that starts a line to its line number."""
    lines_by_key: dict[str, int] = {}
    table_counts: dict[str, int] = {}
    prefix, is_in_string = "", False
    for number, line in enumerate(toml.removeprefix("\ufeff").split("\n"), start=1):
        if not is_in_string and (match := _HEADER.fullmatch(line.rstrip()) or _ASSIGNMENT.match(line)):
            path = ".".join(part.strip(" \"'") for part in match["path"].split("."))
            if match.re is _ASSIGNMENT:
                path = prefix + path
            else:
                if match["brackets"] == "[[":
                    lines_by_key.setdefault(path, number)
                    table_counts[path] = table_counts.get(path, 0) + 1
                    path = f"{path}.{table_counts[path] - 1}"
                prefix = f"{path}."
            lines_by_key.setdefault(path, number)
        is_in_string ^= len(_MULTILINE_QUOTES.findall(line)) % 2 == 1
    return lines_by_key


def _read_rule_codes(toml: str) -> dict[str, str]:
    try:
        rules = tomllib.loads(toml.removeprefix("\ufeff")).get("rules")
    except ValueError, RecursionError:
        return {}
    return {
        f"rules.{index}": sanitise_name(rule["code"])
        for index, rule in enumerate(rules if isinstance(rules, list) else ())
        if isinstance(rule, dict) and "code" in rule
    }
