"""Reading a field from an application as it was sent: under any accepted spelling, or at its nested source."""

from collections.abc import Iterator, Mapping, Sequence

from app.schema.parsing import normalise_name


def iter_leaves(
    content: Mapping[str, object] | Sequence[object], prefix: str = ""
) -> Iterator[tuple[str, object]]:
    """Yield the dotted path and the value of each scalar in `content`."""
    for key, value in content.items() if isinstance(content, Mapping) else enumerate(content):
        if isinstance(value, dict | list):
            yield from iter_leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


class SentValues:
    def __init__(self, application: Mapping[str, object], sources: Mapping[str, str]) -> None:
        """`sources` maps a field name to its dotted path, as a policy does."""
        self._values_by_key = {normalise_name(path): value for path, value in iter_leaves(application)}
        self._source_keys = {normalise_name(name): normalise_name(path) for name, path in sources.items()}

    def find_value(self, name: str) -> object:
        """Return the value of the field `name`, or None if it was not sent."""
        key = normalise_name(name)
        value = self._values_by_key.get(key)
        return self._values_by_key.get(self._source_keys.get(key, key)) if value is None else value
