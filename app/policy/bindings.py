"""The column and the encoding of each variable that a policy reads."""

import math
from collections.abc import Iterable
from functools import partial

from app.expressions.checker import Expression, Variable
from app.expressions.compiler import Binding, Compiler
from app.expressions.tree import Scalar
from app.policy.checked_policy import CheckedPolicy
from app.policy.decoding import ValueDecoder
from app.policy.levels import collect_named_values, find_yes_no_fields, get_declared_levels
from app.policy.namespace import GRADE, HISTORY_VARIABLES, RESULT_VARIABLES, TERMS_ROW, TODAY
from app.schema.fields import Field
from app.schema.normaliser import Normaliser
from app.schema.parsing import FALSE_TOKENS, TRUE_TOKENS, ValueParseError
from app.schema.readers import UNSEEN_CODE, FieldReader
from app.schema.validation import sanitise_name

# The matrices that a policy's programs read. The third holds `RESULT_VARIABLES`, or else `TERMS_ROW`.
_APPLICATION_SOURCE, _HISTORY_SOURCE, _RESULT_SOURCE = range(3)
# In a rule's list form, an unseen value of a field with more levels than this is a new level, and not null.
_MAX_CLOSED_SET_LEVELS = 20


class PolicyBindings:
    def __init__(self, checked: CheckedPolicy, other_names: Iterable[str] = ()) -> None:
        """Raise `InvalidInput`, naming the policy key, for a literal that its field cannot read."""
        self._checked, policy = checked, checked.policy
        self.named_values = collect_named_values(checked)
        self._yes_no_fields = find_yes_no_fields(checked, self.named_values)
        self.normaliser = Normaliser(
            checked.schema,
            self.named_values,
            other_names,
            self._yes_no_fields,
            inputs=policy.inputs,
            sources=policy.sources,
            uses_today=checked.uses_today,
        )
        self.grade_names = sorted(policy.grades, key=policy.grades.__getitem__)  # a grade's code is its index
        self._bindings = {
            variable: self._build_binding(variable) for variable in (*checked.variables, TERMS_ROW)
        }
        for named_value in checked.named_values:
            try:
                if named_value.literal.op != "number":
                    self._bindings[named_value.variable].encode(named_value.value)
            except ValueParseError as error:
                raise named_value.build_error(str(error)) from None

    def get_binding(self, variable: Variable) -> Binding:
        return self._bindings[variable]

    def get_reader(self, field_name: str) -> FieldReader:
        return self.normaliser.readers[self.get_column(field_name)]

    def get_column(self, field_name: str) -> int:
        column = self.normaliser.find_column(field_name)
        if column is None:
            raise KeyError(field_name)
        return column

    def requires_yes_or_no(self, variable: Variable) -> bool:
        return not variable.scope and self._yes_no_fields.get(variable.name) == "certain"

    def create_compiler(self) -> Compiler:
        return Compiler(self.get_binding, rounds_comparisons=self._checked.policy.format > 1)

    def build_decoder(self, expression: Expression, compiler: Compiler) -> ValueDecoder:
        """Return the decoder of an output that `compiler` computes for `expression`."""
        variable = expression.variable if expression.type == "text" else None
        if variable is None:
            texts = {float(code): text for text, code in compiler.text_codes.items()}
        elif variable == GRADE:
            texts = {float(code): name for code, name in enumerate(self.grade_names)}
        else:
            return self.build_field_decoder(self._checked.namespace.fields[variable.name])
        return ValueDecoder(expression.type, texts)

    def build_field_decoder(self, field: Field) -> ValueDecoder:
        if field.type != "category":
            return ValueDecoder(field.type, {})
        reader = self.normaliser.readers.get(self.get_column(field.name)) or FieldReader(field)
        levels = (*reversed(self.named_values.get(field.name, ())), *field.levels)
        return ValueDecoder("text", {reader.read(level): level for level in levels})

    def _build_binding(self, variable: Variable) -> Binding:
        if variable == TODAY:
            return Binding(self.normaliser.today_column or 0, _APPLICATION_SOURCE)
        if variable == TERMS_ROW:
            return Binding(0, _RESULT_SOURCE)
        if variable == GRADE:
            return Binding(RESULT_VARIABLES.index(GRADE), _RESULT_SOURCE, encode=self._encode_grade)
        if variable in RESULT_VARIABLES:
            return Binding(RESULT_VARIABLES.index(variable), _RESULT_SOURCE)
        if variable in HISTORY_VARIABLES:
            encode = partial(_encode_value, FieldReader(Field(name=variable.name, type="number")), False)
            return Binding(HISTORY_VARIABLES.index(variable), _HISTORY_SOURCE, encode=encode)
        reader, is_strict = self.get_reader(variable.name), self.requires_yes_or_no(variable)
        field = reader.field
        null_codes = field.special
        if field.type == "category":
            null_codes = (UNSEEN_CODE,) if is_strict or self._is_closed_set(variable, field) else ()
        return Binding(
            self.get_column(field.name),
            _APPLICATION_SOURCE,
            null_codes,
            partial(_encode_value, reader, field.type == "category" and field.name in self._yes_no_fields),
            is_strict and field.type == "number" and not reader.is_boolean,
        )

    def _is_closed_set(self, variable: Variable, field: Field) -> bool:
        """Return whether an undeclared level is null. It is not in a field with no known levels, such as an id."""
        if self._checked.namespace.is_input(field) or 0 < field.level_count <= _MAX_CLOSED_SET_LEVELS:
            return True
        return not variable.is_in_list_form and bool(
            field.levels or get_declared_levels(self._checked.policy, field)
        )

    def _encode_grade(self, value: Scalar) -> list[float]:
        if value not in self.grade_names:
            names = ", ".join(f"'{name}'" for name in reversed(self.grade_names))
            raise ValueParseError(f"'{sanitise_name(value)}' is not a grade. The grades are {names}")
        return [self.grade_names.index(str(value))]


def _encode_value(reader: FieldReader, is_yes_no_category: bool, value: Scalar) -> list[float]:
    code = reader.read(value)
    if math.isnan(code):
        raise ValueParseError('means missing: use is = "missing" instead, or "is null" in an expression')
    if not is_yes_no_category:
        return [code]
    # Training may have kept two spellings of yes as separate levels.
    synonym_codes = [set(map(reader.read, synonyms)) for synonyms in (FALSE_TOKENS, TRUE_TOKENS)]
    return list(
        dict.fromkeys([code, *(other for codes in synonym_codes if code in codes for other in codes)])
    )
