"""Recognising protected fields by name and by values, and doubting the columns that remain."""

from dataclasses import replace
from datetime import date, timedelta

import pytest

from app.intake.datasets.loans import load_loans, read_loans
from app.intake.datasets.serialization import deserialize_loans, serialize_loans
from app.intake.datasets.spec_writer import render_spec_toml
from app.intake.formats.tables import read_table
from app.intake.inference.protected_attributes import detect_attribute_by_name
from app.schema.spec import ReadOptions, build_spec
from tests.support.loan_files import AGES, TARGET_OPTIONS, build_loan_frame

BIRTH_DATES = [(date.today() - timedelta(days)).isoformat() for days in range(7_000, 26_000, 37)]
NAMES = {
    "age": """Lebensalter EDADCLI umur wiek Возраст ВозрастКлиента yaş YAS 年龄 客户年龄 年齢 나이 आयु العمر
        อายุ tuổi ηλικία età Geburtsdatum fecha_nacimiento дата_рождения 生年月日""",
    "sex": "Anrede SEX_CLI jenis_kelamin płeć PLEC Пол CİNSİYET 性别 성별 लिंग الجنس เพศ giới_tính φύλο sesso",
    "marital status": """Zivilstand est_civil status_pernikahan stan_cywilny семейное_положение medeni_durum 婚姻状况
        MAR_STAT 결혼여부 वैवाहिक_स्थिति الحالة_الاجتماعية""",
    "nationality": "NAT Staatsangehörigkeit гражданство 国籍 uyruk",
    None: "आय antiguedad edad_vehiculo возраст_автомобиля 车龄 policy полис nat_insurance alternative eta_days yasal",
}


def get_protected_attributes(loans):
    fields = loans.dataset.schema.fields
    return {field.name: field.protected_as for field in fields if field.role == "protected"}


@pytest.mark.parametrize("attribute", NAMES)
def test_name_is_recognised_in_any_script(attribute):
    assert [name for name in NAMES[attribute].split() if detect_attribute_by_name(name) != attribute] == []


@pytest.mark.parametrize(
    ("levels", "attribute"),
    [
        (["Mr", "Mrs", "Ms", "Dr"], "sex"),
        (["Herr", "Frau"], "sex"),
        (["M", "F", "U"], "sex"),
        (["Ж", "М"], "sex"),
        (["男", "女"], "sex"),
        (["Laki-laki", "Perempuan"], "sex"),
        (["Casado(a)", "Soltero(a)", "Otro"], "marital status"),
        (["женат", "не женат"], "marital status"),
        (["M", "S", "D", "W"], "marital status"),
        (["Greek", "French", "Polish"], "nationality"),
        (["Türkei", "Österreich", "Südafrika", "Sonstige"], "nationality"),
        (["DEU", "FRA", "POL", "TUR"], "nationality"),
        (BIRTH_DATES, "age"),
        (["Georgia", "Texas", "Ohio", "Utah"], None),
        (["single", "joint"], None),
        (["NO", "SI"], None),
        ([f"{year}-03-01" for year in range(1998, 2008)], None),
    ],
)
def test_values_are_recognised_under_any_name(load_loan_dataset, levels, attribute):
    loans = load_loan_dataset(build_loan_frame({"q7": levels}))
    assert get_protected_attributes(loans).get("q7") == attribute


def test_state_codes_and_credit_dates_are_not_protected(load_loan_dataset):
    frame = build_loan_frame({"addr_state": ["CA", "GA", "IL", "PA"], "earliest_cr_line": BIRTH_DATES})
    assert get_protected_attributes(load_loan_dataset(frame)) == {}


def test_column_label_is_a_second_name():
    content = build_loan_frame({"v1": AGES, "v2": AGES}).write_csv().encode()
    labels = {"v1": "Age of applicant", "v2": "Months at address"}
    table = replace(read_table(content, ReadOptions()), column_labels=labels)
    loans = load_loans(table, build_spec(None, TARGET_OPTIONS))
    assert (get_protected_attributes(loans), loans.doubtful_columns) == ({"v1": "age"}, {})


@pytest.mark.parametrize(
    "values",
    [
        AGES,
        [*AGES, 0, 999],
        [-365 * age for age in AGES],
        [date.today().year - age for age in AGES],
        ["18-25", "26-30", "31-35", "36-40", "41-45", "46-50", "51-55", "56-60", "61-65", "66+"],
        [0, 1],
        [1, 2, 3, 4],
        ["yes", "no"],
        ["mume", "mke"],
    ],
)
@pytest.mark.parametrize("name", ["zzq", "customer_status", "loan_zzq"])
def test_unknown_name_with_personal_values_is_doubtful(load_loan_dataset, name, values):
    frame = build_loan_frame({name: values})
    loans = load_loan_dataset(frame)
    assert list(loans.doubtful_columns) == [name]
    assert load_loan_dataset(frame, render_spec_toml(loans)).doubtful_columns == loans.doubtful_columns


@pytest.mark.parametrize(
    "columns",
    [
        {"months_at_address": AGES, "has_guarantor": [0, 1], "DEBTINC": AGES},
        {"Laufzeit": AGES, "срок_кредита": AGES, "贷款期限": AGES},
        {"zzq": range(200, 9_000), "qqz": ["rent", "own", "mortgage"]},
    ],
)
def test_understood_columns_are_not_doubtful(load_loan_dataset, columns):
    assert load_loan_dataset(build_loan_frame(columns)).doubtful_columns == {}


def test_unreadable_header_is_doubtful(load_loan_dataset):
    frame = build_loan_frame().rename({"income": "mapato", "amount": "kiasi"})
    assert list(load_loan_dataset(frame).doubtful_columns) == ["mapato", "kiasi"]


@pytest.mark.parametrize(
    "toml",
    [
        "protected_checked = true",
        "score_protected = true",
        '[fields.zzq]\nprotected_as = ""',
        '[fields.zzq]\nrole = "protected"',
    ],
)
def test_spec_resolves_doubt(load_loan_dataset, toml):
    assert load_loan_dataset(build_loan_frame({"zzq": AGES}), toml).doubtful_columns == {}


def test_earlier_spec_that_scores_recognised_column_is_doubtful(load_loan_dataset):
    toml = '[fields.Lebensalter]\nrole = "feature"\nleak_check = true'
    loans = load_loan_dataset(build_loan_frame({"Lebensalter": AGES}), toml)
    assert loans.doubtful_columns == {"Lebensalter": "recognised as age"}


@pytest.mark.parametrize("score_protected", [False, True])
def test_birth_date_is_protected_and_never_scored(load_loan_dataset, score_protected):
    frame = build_loan_frame({"date_of_birth": BIRTH_DATES, "sex": ["m", "f"]})
    loans = load_loan_dataset(frame, score_protected=score_protected)
    expected = {"date_of_birth": "age"} | ({} if score_protected else {"sex": "sex"})
    assert get_protected_attributes(loans) == expected
    assert loans.spec.fields["sex"].role == "protected"
    assert deserialize_loans(serialize_loans(loans), loans.spec).dataset.schema == loans.dataset.schema


def test_ambiguous_birth_date_is_ignored(load_loan_dataset):
    loans = load_loan_dataset(build_loan_frame({"dob": [f"03/04/{year}" for year in range(1950, 2000)]}))
    assert loans.spec.fields["dob"].role == "ignored"


@pytest.mark.parametrize("name", ["hmeq", "taiwan", "credit_data", "german", "gmsc", "lc_2007_11"])
def test_public_file_has_no_doubtful_column(public_data_directory, name):
    spec = build_spec('[fields.fold]\nrole = "ignored"', TARGET_OPTIONS)
    assert read_loans(public_data_directory / "clean" / f"{name}.csv", spec).doubtful_columns == {}


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("AgeAtAccountOpening", AGES),
        ("v7", [12 * age for age in AGES]),
        ("years_to_retirement", range(45)),
        ("spouse_income", ["", "2100", "3400", "1800"]),
        ("housing_status", ["with spouse", "alone", "with parents"]),
        ("score_segment", ["M_urban", "F_urban", "M_rural", "F_rural"]),
        ("contact_type", ["Mr.", "Mrs.", "Dr.", "Prof.", "Rev."]),
    ],
)
def test_indirect_protected_column_is_doubtful(load_loan_dataset, name, values):
    assert list(load_loan_dataset(build_loan_frame({name: list(values)})).doubtful_columns) == [name]


def test_similar_credit_columns_are_not_doubtful(load_loan_dataset):
    columns = {
        "credit_account_age": list(range(1, 101)),
        "months_on_book": AGES,
        "bankruptcies": [0, 0, 1],
        "property_type": ["Single family", "Multi family"],
        "grade": list("ABCDEFGHIJKLM"),
    }
    assert load_loan_dataset(build_loan_frame(columns)).doubtful_columns == {}
