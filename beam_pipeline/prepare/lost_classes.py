"""Notices a class that loses all its rows to faults in other columns, which `max_rejected` alone would let pass."""

import collections
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from beam_pipeline.kinds import Kind
from beam_pipeline.rows.typed import TypedRows

FEWEST_ROWS = 5
"""A class with fewer rejected rows than this may be a misspelling, and is no loss."""


def rejected_classes(rows: TypedRows, labels: Mapping[str, Kind]) -> collections.Counter[tuple[str, str]]:
    """Counts, by label and class, the rejected rows whose labels are all sound."""
    counts: collections.Counter[tuple[str, str]] = collections.Counter()
    if not rows.faults:
        return counts
    is_lost = np.logical_or.reduce([fault.rows for _, fault in rows.faults]) & ~rows.has_faulty_label
    for name, values in rows.fields():
        if name in labels:
            classes = labels[name].measure(pa.chunked_array([values.filter(is_lost)])).classes
            counts.update({(name, class_name): count for class_name, count in classes.items()})
    return counts
