"""What keeps a model from going live: doubtful columns and suspected leaks. Also the source file's digest."""

import hashlib
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from app.errors import Conflict
from app.services.evaluation.promotion import promote_version
from app.services.training.pipeline import Upload, train_product
from app.services.training.schemas import TrainingOrder
from tests.support.fixtures import PRODUCT, train_on_csv
from tests.support.loan_files import AGES, ROW_COUNT, TARGET_OPTIONS, build_loan_frame

# By language: the names of income and amount, then the age, sex and marital status columns.
LEXICON_FILES = {
    "it": ("reddito", "importo", {"età": AGES, "sesso": "MF", "stato_civile": ["celibe", "coniugato"]}),
    "nl": ("inkomen", "bedrag", {"leeftijd": AGES, "geslacht": "MV", "burgerlijke_staat": [1, 2, 3]}),
    "ja": ("年収", "借入額", {"年齢": AGES, "性別": [1, 2], "婚姻状況": ["既婚", "未婚"]}),
    "ar": ("الدخل", "المبلغ", {"العمر": AGES, "الجنس": ["ذكر", "أنثى"], "الحالة الاجتماعية": [1, 2, 3]}),
    "hi": ("आय", "राशि", {"आयु": AGES, "लिंग": ["पुरुष", "महिला"], "वैवाहिक स्थिति": [0, 1]}),
}
UNKNOWN_LANGUAGE_FILES = {
    "sw": ("mapato", "kiasi", {"umri": AGES, "jinsia": ["mume", "mke"], "hali_ya_ndoa": [1, 2, 3]}),
    "ka": ("income", "amount", {"ასაკი": AGES, "სქესი": [1, 2], "ოჯახური": ["დაოჯახებული", "მარტოხელა"]}),
}


@pytest.fixture
def installation(create_deployment):
    with create_deployment("sqlite", trained=False) as empty_installation:
        yield empty_installation


def train_on_frame(installation, frame, spec=None, **options):
    content = frame.write_csv().encode()
    return train_on_csv(installation, content, spec=spec, options=TARGET_OPTIONS | options)


def build_translated_frame(income_name, amount_name, columns):
    return build_loan_frame(columns).rename({"income": income_name, "amount": amount_name})


def list_refusal_codes(result):
    return [refusal["code"] for refusal in result["assessment"]["refusals"]]


@pytest.mark.parametrize("language", LEXICON_FILES)
def test_known_language_goes_live_without_protected_fields(installation, language):
    *scored_names, protected_columns = LEXICON_FILES[language]
    result = train_on_frame(installation, build_translated_frame(*LEXICON_FILES[language]))
    assert (result["live"], result["scored"], result["protected"]) == (1, scored_names, [*protected_columns])


@pytest.mark.parametrize("language", UNKNOWN_LANGUAGE_FILES)
def test_unknown_language_waits_and_names_columns(installation, language):
    result = train_on_frame(installation, build_translated_frame(*UNKNOWN_LANGUAGE_FILES[language]))
    assert result["live"] is None
    assert all(name in result["held_back"][0] for name in UNKNOWN_LANGUAGE_FILES[language][2])
    with pytest.raises(Conflict, match="protected_checked"):
        promote_version(installation.context, PRODUCT, None, "test")


def test_confirmation_covers_only_confirmed_columns(installation):
    frame = build_loan_frame({"zzq": AGES, "qqz": [1, 2]})
    assert train_on_frame(installation, frame.drop("qqz"), "protected_checked = true")["live"] == 1
    assert "doubtful_columns" not in train_on_frame(installation, frame.drop("qqz"))
    with_new_column = train_on_frame(installation, frame)
    assert list(with_new_column["doubtful_columns"]) == ["qqz"]
    assert "protected_unchecked" in list_refusal_codes(with_new_column)
    confirmed = train_on_frame(installation, frame, protected_checked=True)
    assert "protected_unchecked" not in list_refusal_codes(confirmed)


def test_doubtful_column_of_live_model_is_only_a_warning(installation):
    frame = build_loan_frame({"zzq": AGES})
    train_on_frame(installation, frame)
    promote_version(installation.context, PRODUCT, None, "test", "reviewed")
    result = train_on_frame(installation, frame)
    assert "protected_unchecked" not in list_refusal_codes(result)
    assert any("zzq" in warning for warning in result["assessment"]["warnings"])


def test_console_confirms_doubtful_columns_in_one_step(installation):
    from tests.console.client import ConsoleClient

    server = installation.start_server()
    with ConsoleClient(server) as console:
        console.sign_in(installation.keys["admin"])
        upload_url = console.upload_loans(build_loan_frame({"zzq": AGES}).write_csv().encode(), PRODUCT)
        form = TARGET_OPTIONS | {"values_of": "bad", "families": ["logit"]}
        preview = console.submit_form(upload_url, **form)
        assert "protected attribute: zzq" in preview.text
        assert preview.get_input_value("protected_checked") == "true"
        job_page = console.submit_form(upload_url, **form, protected_checked="true", action="train")
    assert server.wait_for_job(job_page.path.rpartition("/")[2])["result"]["live"] == 1


def add_suspected_leak(frame):
    noise = np.random.default_rng(5).normal(size=ROW_COUNT)
    return frame.with_columns(risk_rating=(frame["bad"] * 2.1 + noise).round(3))


def test_implausible_model_on_suspected_leak_waits(installation):
    result = train_on_frame(installation, add_suspected_leak(build_loan_frame()))
    assert result["live"] is None
    assert "implausibly high" in result["held_back"][0]
    assert "risk_rating" in result["held_back"][0]


def test_forced_feature_does_not_hold_model_back(installation):
    spec = '[fields.risk_rating]\nrole = "feature"'
    assert train_on_frame(installation, add_suspected_leak(build_loan_frame()), spec)["live"] == 1


def test_accurate_model_goes_live_if_flagged_column_is_unimportant(installation):
    frame = build_loan_frame({"last_payment": range(100, 900)})
    rng = np.random.default_rng(6)
    ratings = {f"rating_{index}": frame["bad"] * 1.2 + rng.normal(size=ROW_COUNT) for index in range(4)}
    result = train_on_frame(installation, frame.with_columns(**ratings))
    assert result["models"][0]["auc"] > 0.9
    assert result["live"] == 1


@pytest.mark.parametrize("replacement", [b"income,bad\n1,0\n", None])
def test_digest_is_of_bytes_read(installation, tmp_path, replacement):
    path, content = tmp_path / "loans.csv", build_loan_frame().write_csv().encode()
    path.write_bytes(content)

    def replace_file(fraction, _step):
        if fraction > 0:
            path.write_bytes(replacement) if replacement else path.unlink(missing_ok=True)

    order = TrainingOrder(product=PRODUCT, options=TARGET_OPTIONS, families=("logit",))
    result = train_product(installation.context, order, Upload(path.name, path), None, "test", replace_file)
    assert result["sha256"] == hashlib.sha256(content).hexdigest()


def test_birth_date_is_monitored_in_age_bands(installation):
    def format_birth_date(age):
        return (date.today() - timedelta(round(365.25 * age) + 30)).isoformat()

    frame = build_loan_frame({"date_of_birth": list(map(format_birth_date, AGES))})
    result = train_on_frame(installation, frame.with_columns(pl.col("income").cast(int)))
    assert (result["live"], result["protected"]) == (1, ["date_of_birth"])
    server = installation.start_server("--no-worker")
    applications = [
        {"income": 3_000, "amount": 5_000, "date_of_birth": format_birth_date(age)}
        for age in (24, 25, 34, 70)
    ]
    server.score_batch([{"application": application} for application in applications])
    report = server.get_client().get(f"/products/{PRODUCT}/monitoring").json()
    (approvals,) = report["groups"]
    assert {group["group"]: group["applicants"] for group in approvals["groups"]} == {
        "under 25": 1,
        "25 to 34": 2,
        "62 or more": 1,
    }
