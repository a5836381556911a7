"""The reasons why some cells of a column cannot be read."""

from typing import NamedTuple

import numpy as np

from recordmill_core import arrays


class Fault(NamedTuple):
    """One reason to reject some rows of a block."""

    rows: np.ndarray
    """A mask."""
    reason: str
    contradicts_sample: bool = False
    """Whether the cell shows that an option inferred from the sample was wrong, which stops `prepare`."""
    is_read: bool = False
    """Whether the cell was read all the same, as it has only one reading. `predict` then scores its row."""
    after_steps: bool = False
    """Whether the steps may still drop the row, before it is rejected."""


class Faults(list[Fault]):
    """The faults that were found in one column of a block."""

    def add(self, rows: np.ndarray, reason: str, **flags: bool) -> None:
        if rows.any():
            self.append(Fault(rows, reason, **flags))

    def add_for(self, rows: np.ndarray, fault: Fault) -> None:
        """Passes on a fault that was found in other terms, such as those of distinct values or of a list's items."""
        if rows.any():
            self.append(fault._replace(rows=rows))

    def add_from_items(self, item_faults: "Faults", lengths: np.ndarray) -> None:
        """Faults each list that holds a faulty item."""
        for fault in item_faults:
            self.add_for(arrays.run_sums(fault.rows, lengths) > 0, fault)
