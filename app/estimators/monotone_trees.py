"""Enforce direction constraints on frozen trees exactly, even where LightGBM violated them."""

import numpy as np

from app.estimators.frozen.forest import ALL_LEAVES_MASK, MAX_LEAVES, LeafMasks
from app.features.cells import CellLayout
from app.schema.arrays import BoolArray, FloatArray

_LEAF_BITS = (1 << np.arange(MAX_LEAVES)).astype(np.uint16)


def enforce_directions(layout: CellLayout, leaf_masks: LeafMasks, leaf_values: FloatArray) -> FloatArray:
    """Return `leaf_values` (trees, leaves) as the mean of their smallest and largest monotone envelopes.

    `leaf_masks` is (cells, trees). Trees that already satisfy every constrained direction are unchanged.
    """
    precedes = (_find_predecessors(layout, leaf_masks)[:, :, None] & _LEAF_BITS) > 0
    upper = _raise_leaves(leaf_values, precedes)
    lower = -_raise_leaves(-leaf_values, precedes.transpose(0, 2, 1))
    return (upper + lower) / 2


def _raise_leaves(leaf_values: FloatArray, precedes: BoolArray) -> FloatArray:
    """Raise each leaf to the maximum of its transitive predecessors. `precedes` is (trees, leaves, leaves)."""
    while True:
        raised: FloatArray = np.maximum(
            leaf_values, np.where(precedes, leaf_values[:, None, :], -np.inf).max(axis=2)
        )
        if (raised == leaf_values).all():
            return leaf_values
        leaf_values = raised


def _find_predecessors(layout: CellLayout, leaf_masks: LeafMasks) -> LeafMasks:
    """Return masks (trees, leaves) of the leaves that lead to each leaf when one field steps towards more risk."""
    field_masks = [leaf_masks[layout.grid.get_field_slice(index)] for index in range(len(layout.fields))]
    # (fields, trees, leaves): the leaves that a single value of the field can reach together with that leaf.
    compatible = np.stack([_link_leaves(masks, masks) for masks in field_masks])
    padding = np.full((1, *compatible.shape[1:]), ALL_LEAVES_MASK, np.uint16)
    prefix_masks = np.bitwise_and.accumulate(np.concatenate([padding, compatible[:-1]]))
    suffix_masks = np.bitwise_and.accumulate(np.concatenate([padding, compatible[:0:-1]]))[::-1]
    predecessors = np.zeros(compatible.shape[1:], np.uint16)
    for field_cells, masks, other_field_masks in zip(
        layout.fields, field_masks, prefix_masks & suffix_masks, strict=True
    ):
        if field_cells.direction is not None and field_cells.is_constrained:
            for run in field_cells.compute_risk_orders(field_cells.direction):
                predecessors |= other_field_masks & _link_leaves(masks[run[1:]], masks[run[:-1]])
    return predecessors


def _link_leaves(masks: LeafMasks, linked_masks: LeafMasks) -> LeafMasks:
    """Return (trees, leaves): the union of `linked_masks` over the rows in which `masks` allows each leaf."""
    linked: LeafMasks = np.bitwise_or.reduce(
        ((masks[:, :, None] & _LEAF_BITS) > 0) * linked_masks[:, :, None]
    )
    return linked
