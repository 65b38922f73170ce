"""Converting applications to a matrix, with an error for each invalid field."""

import difflib
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from app.clock import get_current_time
from app.schema.arrays import BoolArray, FloatArray
from app.schema.canonical_values import CanonicalValueReader
from app.schema.derived import compile_derived_columns
from app.schema.field_errors import ApplicationFieldError
from app.schema.fields import Schema
from app.schema.inputs import InputSpec, build_fields
from app.schema.matrix import ApplicationMatrix, RowErrors, allocate_inputs, build_matrix
from app.schema.nesting import SourcePath, check_storable_json, index_sources, resolve_sources
from app.schema.parsing import ValueParseError, normalise_name
from app.schema.readers import FieldReader, check_storable
from app.schema.validation import MAX_ERRORS_SHOWN, sanitise_name

_MAX_HINTS = 40

Today = (
    int | Sequence[int] | FloatArray | None
)  # an ordinal, or one for each row; None is the current UTC date


@dataclass(frozen=True)
class OutOfDistributionFlags:
    """The feature values that are outside the training distribution. Each array is (applications, model fields)."""

    unseen: BoolArray
    out_of_range: BoolArray
    far_out_of_range: BoolArray  # outside the field's plausible range


def _build_bounds(bounds: Iterable[float | None], is_bounded: BoolArray, default: float) -> FloatArray:
    """Return `bounds` as an array, with `default` where a bound is None or `is_bounded` is False."""
    return np.where(is_bounded, [default if bound is None else bound for bound in bounds], default)


def _read_nested_values(
    root_name: str, root: object, paths: Sequence[SourcePath], errors: list[ApplicationFieldError]
) -> list[tuple[str, object]]:
    """Return the field name and value of each of `paths` that `root` has. Append any failure to `errors`."""
    try:
        check_storable_json(root)
    except ValueParseError as error:
        errors.append(ApplicationFieldError(sanitise_name(root_name), str(error), "invalid_value"))
        return []
    named_values = []
    for path in paths:
        try:
            if (value := path.find_value(root)) is not None:
                named_values.append((path.name, value))
        except ValueParseError as error:
            errors.append(ApplicationFieldError(path.name, str(error), "invalid_value"))
    return named_values


class Normaliser:
    def __init__(
        self,
        schema: Schema,
        rule_fields: Mapping[str, Sequence[str]] | None = None,
        other_names: Iterable[str] = (),
        yes_no_fields: Collection[str] = (),
        *,
        inputs: Mapping[str, InputSpec] | None = None,
        sources: Mapping[str, str] | None = None,
        uses_today: bool = False,
    ) -> None:
        """`rule_fields` maps each field that a policy tests to the levels that the policy names.

        `other_names` are fields of other model versions of the product, which are accepted and ignored.
        `yes_no_fields` are the fields that a policy tests as yes or no.
        `inputs` and `sources` are the policy's. With `uses_today`, the matrix ends in `today_column`.
        """
        rule_fields, inputs = rule_fields or {}, inputs or {}
        self.schema = schema
        self.fields = fields = build_fields(schema, inputs)
        uses_today |= any(field.derivation.uses_today for field in fields if field.derivation)
        self.today_column = len(fields) if uses_today else None
        self.column_count = len(fields) + uses_today
        self._columns_by_key = {normalise_name(field.name): column for column, field in enumerate(fields)}
        inputs_by_column = {self._columns_by_key[normalise_name(name)]: spec for name, spec in inputs.items()}
        self.input_columns = set(inputs_by_column)
        # An invalid value is an error in a field that affects the decision, and missing in one that is only monitored.
        self.decision_columns = self.input_columns | {
            column
            for column, field in enumerate(fields)
            if field.role == "feature" or field.name in rule_fields
        }
        model_columns = range(len(schema.fields))
        self.decision_columns |= schema.find_input_indices(self.decision_columns.intersection(model_columns))
        derived_columns = [column for column in model_columns if fields[column].derivation]
        read_columns = self.decision_columns | schema.find_input_indices(derived_columns)
        self.readers: dict[
            int, FieldReader
        ] = {}  # a derived field has one too, to encode a policy's literals
        for column, field in enumerate(fields):
            if column in read_columns or field.role == "protected":
                spec = inputs_by_column.get(column)
                self.readers[column] = FieldReader(
                    field,
                    (*(spec.levels if spec else ()), *rule_fields.get(field.name, ())),
                    is_yes_no=field.name in yes_no_fields or (spec is not None and spec.type == "boolean"),
                )
        self._derived = compile_derived_columns(schema, self.readers)
        # The readers of the fields that callers send.
        self.sent_readers = {
            column: reader for column, reader in self.readers.items() if not reader.field.derivation
        }
        self._columns_by_name = {
            field.name: column for column, field in enumerate(fields) if not field.derivation
        }
        self._names_by_key = {normalise_name(name): name for name in (*other_names, *self._columns_by_name)}
        self.sources = resolve_sources(sources or {}, self._names_by_key, self._columns_by_name)
        self._source_paths = index_sources(self.sources)
        # A dotted path is also accepted as a flat key, which is how a file names its column.
        self._names_by_key |= {normalise_name(path): name for name, path in self.sources.items()}
        self._keys_by_name = {name: normalise_name(name) for name in self._names_by_key.values()}
        self._canonical_reader = CanonicalValueReader(self.sent_readers)

        affects_decision = np.isin(np.arange(len(fields)), list(self.decision_columns))
        self._is_required = affects_decision & [field.required for field in fields]
        self._lowest = _build_bounds((field.lowest for field in fields), affects_decision, -np.inf)
        self._highest = _build_bounds((field.highest for field in fields), affects_decision, np.inf)

        fields = schema.fields  # only the model's fields have a training distribution
        is_feature = np.isin(model_columns, [*schema.feature_indices, *schema.scored_input_indices])
        self._is_number = is_number = is_feature & [field.type == "number" for field in fields]
        self._is_category = is_category = is_feature & [field.type == "category" for field in fields]
        self._plausible_min = _build_bounds((field.plausible_min for field in fields), is_number, -np.inf)
        self._plausible_max = _build_bounds((field.plausible_max for field in fields), is_number, np.inf)
        seen_min = _build_bounds((field.seen_min for field in fields), is_number, -np.inf)
        seen_max = _build_bounds((field.seen_max for field in fields), is_number, np.inf)
        seen_min[is_category] = 0
        seen_max[is_category] = np.array([len(field.levels) - 1 for field in fields])[is_category]
        # An outlier in the training file may itself be implausible.
        self._seen_min = np.maximum(seen_min, self._plausible_min)
        self._seen_max = np.minimum(seen_max, self._plausible_max)
        self._special_codes = [
            (column, field.special) for column, field in enumerate(fields) if field.special
        ]

    def find_column(self, name: str) -> int | None:
        return self._columns_by_key.get(normalise_name(name))

    def normalise(
        self, applications: Sequence[Mapping[str, object]], today: Today = None
    ) -> ApplicationMatrix:
        errors: RowErrors = {}
        hints: dict[str, str] = {}
        inputs = allocate_inputs(len(applications), self.column_count)
        for index, names in self._canonical_reader.fill_inputs(applications, inputs).items():
            if row_errors := self._read_slow_path(applications[index], names, inputs[index], hints):
                errors[index] = row_errors
        return self.validate_matrix(inputs, errors, today=today)

    def _read_slow_path(
        self, application: Mapping[str, object], names: Sequence[str], row: FloatArray, hints: dict[str, str]
    ) -> list[ApplicationFieldError]:
        """Parse the values of `names` into `row`, and return up to `MAX_ERRORS_SHOWN` errors."""
        errors: list[ApplicationFieldError] = []
        values: dict[str, object] = {}
        for input_name in names:
            key, value = (
                self._keys_by_name.get(input_name) or normalise_name(input_name),
                application[input_name],
            )
            name, paths = self._names_by_key.get(key), self._source_paths.get(key)
            if paths and (name is None or isinstance(value, dict | list)):
                named_values = _read_nested_values(input_name, value, paths, errors)
            elif name is None:
                errors.append(self._build_unknown_field_error(input_name, hints))
                named_values = []
            else:
                named_values = [(name, value)]
            for name, value in named_values:
                is_sent_by_name = input_name != name and name in application
                if name in values or (is_sent_by_name and not isinstance(application[name], dict | list)):
                    errors.append(ApplicationFieldError(name, "is given more than once", "duplicate_field"))
                    continue
                values[name] = value
                try:
                    self._read_value(self._columns_by_name.get(name, -1), value, row)
                except ValueParseError as error:
                    errors.append(ApplicationFieldError(name, str(error), "invalid_value"))
            if len(errors) >= MAX_ERRORS_SHOWN:
                break
        return errors[:MAX_ERRORS_SHOWN]

    def _read_value(self, column: int, value: object, row: FloatArray) -> None:
        check_storable(value)
        if column in self.readers:
            try:
                row[column] = self.readers[column].read(value)
            except ValueParseError:
                if column in self.decision_columns:
                    raise

    def _build_unknown_field_error(self, input_name: str, hints: dict[str, str]) -> ApplicationFieldError:
        """Suggest the nearest field name. The search is slow, so one batch gets at most `_MAX_HINTS` distinct hints."""
        name = sanitise_name(input_name)
        if self.find_column(input_name) is not None:
            return ApplicationFieldError(
                name, "is derived from other fields, and must not be sent", "unknown_field"
            )
        if name not in hints and len(hints) < _MAX_HINTS:
            (nearest_key,) = difflib.get_close_matches(
                normalise_name(name), self._names_by_key, n=1, cutoff=0
            )
            hints[name] = f"; the nearest is '{self._names_by_key[nearest_key]}'"
        return ApplicationFieldError(
            name, f"is not a field of this product{hints.get(name, '')}", "unknown_field"
        )

    def validate_matrix(
        self, inputs: FloatArray, errors: RowErrors, allow_missing: bool = False, today: Today = None
    ) -> ApplicationMatrix:
        """Build the matrix, and add to `errors` each missing required field and each number outside its limits."""
        if self.today_column is not None:
            inputs[:, self.today_column] = get_current_time().toordinal() if today is None else today
        matrix = build_matrix(self._derived, inputs, self._get_today(inputs), errors)
        values = matrix.values if self.today_column is None else matrix.values[:, :-1]
        is_outside = self._exclude_special_codes(values, (values < self._lowest) | (values > self._highest))
        is_invalid = is_outside if allow_missing else is_outside | (np.isnan(values) & self._is_required)
        if is_invalid.any():
            for row, column in np.argwhere(is_invalid).tolist():
                error = self._build_constraint_error(column, values[row, column])
                row_errors = errors.setdefault(row, [])
                if all(existing.field != error.field for existing in row_errors):
                    row_errors.append(error)
        return matrix

    def update_derived(self, values: FloatArray) -> None:
        """Recompute the derived columns of the matrix `values` in place, after a change to their inputs."""
        build_matrix(self._derived, values, self._get_today(values))

    def _get_today(self, values: FloatArray) -> FloatArray | float:
        return math.nan if self.today_column is None else values[:, self.today_column]

    def _build_constraint_error(self, column: int, value: float) -> ApplicationFieldError:
        field = self.fields[column]
        if value < self._lowest[column]:
            return ApplicationFieldError(field.name, f"must be at least {field.lowest:.15g}", "below_minimum")
        if value > self._highest[column]:
            return ApplicationFieldError(field.name, f"must be at most {field.highest:.15g}", "above_maximum")
        return ApplicationFieldError(field.name, "is required", "required")

    def flag_out_of_distribution(self, values: FloatArray) -> OutOfDistributionFlags | None:
        """Return None if every value is within the training distribution."""
        if values.shape[1] != len(self._seen_min):
            values = values[:, : len(self._seen_min)]
        is_outside = self._exclude_special_codes(
            values, (values < self._seen_min) | (values > self._seen_max)
        )
        if not is_outside.any():
            return None
        is_implausible = (values < self._plausible_min) | (values > self._plausible_max)
        out_of_range = is_outside & self._is_number
        return OutOfDistributionFlags(
            is_outside & self._is_category, out_of_range, out_of_range & is_implausible
        )

    def _exclude_special_codes(self, values: FloatArray, flags: BoolArray) -> BoolArray:
        for column, codes in self._special_codes:
            for code in codes:
                flags[:, column] &= values[:, column] != code
        return flags
