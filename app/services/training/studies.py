"""Running one of the papers' comparisons on a lender's loans. Nothing is stored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from app.errors import FieldError, InvalidInput
from app.intake.datasets.loan_dataset import LoanDataset
from app.reports.formatting import format_count, format_percent
from app.reports.studies import StudyView, build_selection_view, build_sizes_view, build_splits_view
from app.training.options import TrainOptions, check_options
from app.training.run import ProgressCallback
from app.training.studies.model_configs import CONFIGS_BY_PAPER, LINEAR_FAMILY, ModelConfig
from app.training.studies.sampling import draw_sample
from app.training.studies.selection import run_selection_study
from app.training.studies.sizes import run_size_study
from app.training.studies.splits import run_split_study

# Per class, so that every partition of every split has both classes.
MIN_LOANS = 30
MIN_SELECTION_STUDY_LOANS = 100


@dataclass(frozen=True)
class StudyResult:
    sample_description: str  # sample size, bad rate and seed
    results: Sequence[Mapping[str, object]]  # JSON-serializable
    view: StudyView


def run_study(
    loans: LoanDataset,
    kind: str,
    options: TrainOptions,
    repeats: int,
    max_loans: int,
    balanced: bool,
    progress: ProgressCallback,
) -> StudyResult:
    """Run study `kind`: "families", "sizes", "selection" or a key of `CONFIGS_BY_PAPER`."""
    _check_family_count(kind, options)
    dataset, seed = draw_sample(loans.dataset, max_loans, balanced, options.seed), options.seed
    bad_count, good_count = int(dataset.bad.sum()), int((~dataset.bad).sum())
    min_count = MIN_SELECTION_STUDY_LOANS if kind == "selection" else MIN_LOANS
    if min(bad_count, good_count) < min_count:
        raise InvalidInput(
            f"This study needs at least {min_count} bad and {min_count} good loans, and its sample has"
            f" {bad_count:,} bad and {good_count:,} good.",
            code="too_little_data",
        )
    results: Sequence[Mapping[str, object]]
    if kind == "sizes":
        results = size_rows = run_size_study(dataset, options.settings.get("lvq", {}), seed, progress)
        view = build_sizes_view(size_rows)
    elif kind == "selection":
        (family,) = options.families or ("logit",)
        results = selection_rows = run_selection_study(
            dataset, family, options.settings.get(family, {}), repeats, seed, progress
        )
        view = build_selection_view(selection_rows, repeats)
    else:
        results = split_rows = run_split_study(
            dataset, CONFIGS_BY_PAPER.get(kind) or _build_family_configs(options), repeats, seed, progress
        )
        view = build_splits_view(split_rows, repeats)
    sample_size = f"{format_count(bad_count + good_count)} of {format_count(len(loans.dataset.bad))} loans"
    description = f"{sample_size}, {format_percent(dataset.bad_rate)} bad, seed {seed}."
    return StudyResult(description, results, view)


def _check_family_count(kind: str, options: TrainOptions) -> None:
    max_families = {"families": len(options.families), "selection": 1}.get(kind, 0)
    if len(options.families) > max_families:
        detail = "can be given only once" if max_families else "cannot be chosen"
        raise InvalidInput.from_field_errors(FieldError("model", f"{detail} for the {kind} study"))


def _build_family_configs(options: TrainOptions) -> list[ModelConfig]:
    configs = [
        ModelConfig(family, family, options.settings.get(family, {})) for family in check_options(options)
    ]
    return configs if options.families else [*configs, ModelConfig("linear regression", LINEAR_FAMILY)]
