"""Grow LightGBM trees on a sample's cells, and export them as leaf masks."""

from typing import Any

import lightgbm
import numpy as np
from numpy.typing import NDArray

from app.estimators.frozen.forest import ALL_LEAVES_MASK, MAX_LEAVES, LeafMasks
from app.features.binning import LOANS
from app.features.cells import FieldCells
from app.features.encodings import encode_woe
from app.features.sample import TrainingSample
from app.schema.arrays import FloatArray, IntArray

LOW_LEARNING_RATE, HIGH_LEARNING_RATE = 0.05, 0.15
_MIN_COLUMNS_PER_TREE = 5  # with fewer candidate columns, a tree could not model interactions


def _build_column_tables(
    field_cells: FieldCells, woe: FloatArray, loan_counts: FloatArray, level_constraint: int
) -> list[tuple[FloatArray, int]]:
    """Return a table (cells,) for each of a field's LightGBM columns, with its monotone constraint: 1, -1 or 0."""
    order = np.arange(field_cells.missing_index + 1.0)
    is_ordinary = order < field_cells.ordinary_count
    if field_cells.is_high_cardinality:
        return [(woe, 0), (np.where(is_ordinary, loan_counts, 0), 0)]
    if field_cells.direction is None or not field_cells.is_constrained:
        if field_cells.is_category:
            return [(woe, 0 if field_cells.field.monotone else level_constraint)]
        special = [(np.where(is_ordinary, np.nan, woe), 0)] if field_cells.field.special else []
        return [(np.where(is_ordinary, order, np.nan), 0), *special]
    columns, is_ordered = [], field_cells.is_ordered
    for run in field_cells.compute_risk_orders(field_cells.direction):
        # Beyond the turning point, a run's column is constant at its value there.
        table = np.where(is_ordered, len(run) - 1.0 if field_cells.direction.shape == "peak" else 0.0, np.nan)
        table[run] = np.arange(len(run))
        columns.append((table, 1))
    if loan_counts[~is_ordered].any():
        # Missing values and special codes are unordered, so an unconstrained column separates them.
        columns.append((np.where(is_ordered, np.nan, woe), 0))
    return columns


class TreeEnsemble:
    """A LightGBM booster on the cells of a sample.

    A number is encoded as its range index; a level as its WoE and, at high cardinality, also its frequency.
    """

    def __init__(
        self, sample: TrainingSample, max_leaves: int, learning_rate: float, random_splits: bool
    ) -> None:
        self._grid, loans = sample.layout.grid, sample.loans
        woe, loan_counts = encode_woe(sample), sample.counts[LOANS]
        self._field_by_column: list[int] = []
        self._column_tables: list[FloatArray] = []  # each is (cells of the column's field,)
        # Random splits overfit a category unless risk must fall as WoE rises. Greedy splits stay unconstrained,
        # so that they can model interactions.
        level_constraint = -1 if random_splits and sample.layout.schema.monotone == "auto" else 0
        columns, constraints = [], []
        for field_index, field_cells in enumerate(sample.layout.fields):
            cell_slice = self._grid.get_field_slice(field_index)
            for table, constraint in _build_column_tables(
                field_cells, woe.table[cell_slice], loan_counts[cell_slice], level_constraint
            ):
                self._field_by_column.append(field_index)
                self._column_tables.append(table.astype(np.float32).astype(np.float64))
                columns.append(table.astype(np.float32)[loans.cells[:, field_index] - cell_slice.start])
                constraints.append(constraint)
            if field_cells.is_high_cardinality:
                columns[-2] = woe.table_by_partition[loans.partition, loans.cells[:, field_index]].astype(
                    np.float32
                )
        loan_count = len(loans)
        min_leaf_loans = int(np.clip(loan_count / 500, min(10, loan_count / 20 + 1), 100))
        ridge, column_share = float(np.clip(loan_count / 2000, 3, 20)), 0.5
        if random_splits:
            min_leaf_loans, ridge, column_share = 5, 1, 0.8
        elif learning_rate >= HIGH_LEARNING_RATE:  # tuned only if LOW_LEARNING_RATE underfits
            min_leaf_loans, ridge, column_share = min_leaf_loans // 2, ridge / 10, 0.8
        parameters: dict[str, Any] = {
            "objective": "binary",
            "num_leaves": max_leaves,
            "learning_rate": learning_rate,
            "extra_trees": random_splits,
            "feature_fraction": min(max(column_share, _MIN_COLUMNS_PER_TREE / len(columns)), 1),
            "min_data_in_leaf": min_leaf_loans,
            "lambda_l2": ridge,
            "min_data_in_bin": 1,
            "feature_pre_filter": False,
            "boost_from_average": False,
            "seed": sample.seed,
            "num_threads": 1,
            "deterministic": True,
            "force_row_wise": True,
            "verbose": -1,
        }
        if any(constraints):
            parameters["monotone_constraints"] = constraints
            # Less restrictive than "basic", but it lets a few trees break a constraint: see `enforce_directions`.
            parameters["monotone_constraints_method"] = "intermediate"
        prior_log_odds = np.log(loans.weight[loans.bad].sum() / loans.weight[~loans.bad].sum())
        weight = None if (loans.weight == 1).all() else loans.weight
        dataset = lightgbm.Dataset(
            np.stack(columns).T,
            loans.bad,
            weight=weight,
            init_score=np.full(loan_count, prior_log_odds),
            params=parameters,
        )
        self._booster = lightgbm.Booster(parameters, dataset)

    def grow(self, tree_count: int) -> None:
        for _ in range(tree_count):
            self._booster.update()

    @property
    def tree_count(self) -> int:
        return self._booster.current_iteration()

    def encode_cells(self, cells: IntArray) -> NDArray[np.float32]:
        """Map `cells` (loans, fields) to LightGBM's input (loans, columns)."""
        local_cells = cells - self._grid.starts[:-1]
        return np.stack(
            [
                table[local_cells[:, field_index]]
                for field_index, table in zip(self._field_by_column, self._column_tables, strict=True)
            ],
            1,
            dtype="f4",
        )

    def predict_risk(self, columns: NDArray[np.float32], first_tree: int = 0) -> FloatArray:
        """Return the log-likelihood ratios (loans,) from the trees with index `first_tree` and above."""
        if first_tree >= self.tree_count:
            return np.zeros(len(columns))
        return np.asarray(self._booster.predict(columns, first_tree, raw_score=True, num_threads=1))

    def compute_gains(self) -> FloatArray:
        """Return the total split gain of each field, (fields,)."""
        gains = np.bincount(self._field_by_column, self._booster.feature_importance("gain"))
        return gains.astype(np.float64)

    def export_leaves(self) -> tuple[LeafMasks, FloatArray]:
        """Return each cell's masks of reachable leaves (cells, trees), and the leaf values (trees, MAX_LEAVES)."""
        trees = self._booster.dump_model()["tree_info"]
        leaf_values = np.zeros((len(trees), MAX_LEAVES))
        splits_by_column: list[list[tuple[float, ...]]] = [[] for _ in self._field_by_column]

        def collect_subtree(node: dict[str, Any], tree_index: int) -> int:
            """Record the leaf values and splits under `node`, and return the mask of its leaves."""
            if "leaf_value" in node:
                leaf_index: int = node.get("leaf_index", 0)
                leaf_values[tree_index, leaf_index] = node["leaf_value"]
                return 1 << leaf_index
            left_mask = collect_subtree(node["left_child"], tree_index)
            right_mask = collect_subtree(node["right_child"], tree_index)
            threshold = node["threshold"]
            missing_left = node["default_left"] if node["missing_type"] == "NaN" else threshold >= 0
            splits_by_column[node["split_feature"]].append(
                (tree_index, threshold, missing_left, left_mask, right_mask)
            )
            return left_mask | right_mask

        leaf_masks = np.full((self._grid.cell_count, len(trees)), ALL_LEAVES_MASK, np.uint16)
        # The first field's masks also clear the bits of leaves that do not exist.
        leaf_masks[self._grid.get_field_slice(0)] = [
            collect_subtree(tree_info["tree_structure"], index) for index, tree_info in enumerate(trees)
        ]
        for field_index, table, splits in zip(
            self._field_by_column, self._column_tables, splits_by_column, strict=True
        ):
            if splits:
                tree_index, threshold, missing_left, left_mask, right_mask = np.array(splits).T
                goes_left = np.where(np.isnan(table)[:, None], missing_left > 0, table[:, None] <= threshold)
                excluded_masks = np.where(
                    goes_left, right_mask.astype(np.uint16), left_mask.astype(np.uint16)
                )
                tree_indices, first_indices = np.unique(tree_index.astype(np.intp), return_index=True)
                leaf_masks[self._grid.get_field_slice(field_index), tree_indices] &= ~np.bitwise_or.reduceat(
                    excluded_masks, first_indices, axis=1
                )
        return leaf_masks, leaf_values
