"""Plans to read new rows just as a folder's training rows were read, for `predict`, `evaluate` and `check`."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple, Self

from beam_pipeline.rows.inference import infer_layout
from beam_pipeline.rows.inputs import sources_of
from beam_pipeline.rows.layout import Layout
from beam_pipeline.sources.listing import Listing
from beam_pipeline.spec.spec import Spec
from recordmill_core.errors import Error
from recordmill_core.folder.code import Code
from recordmill_core.folder.manifest import Description
from recordmill_core.options import FunctionRef


class Reading(NamedTuple):
    """A folder's spec and code, and what the job at hand needs beyond its features."""

    description: Description
    spec: Spec
    code: Code
    needs_kept: bool = True
    needs_labels: bool = False
    extra: tuple[str, ...] = ()
    """More columns to read, as they are."""

    @classmethod
    def of(cls, folder: str, description: Description, steps: Sequence[FunctionRef] | None) -> Self:
        """`steps` stand in for those of the folder's spec."""
        given = {key: value for key, value in description.spec.items() if key != "split"}
        spec = Spec.load(given | ({"steps": steps} if steps else {}))
        return cls(
            description, spec, Code.read(description, folder).extended(spec.steps if steps else (), (), spec.base)
        )

    def listing(self, data: object) -> Listing:
        """Returns the files that `data` names, or one that holds it."""
        if data is None:
            raise Error("data must be a path or a table, not None.")
        spec, from_path = self.spec, set(self.spec.source.path_column_names)
        label_columns = set(map(spec.source_column, spec.labels))
        if from_path <= label_columns - set(self.extra) and not self.needs_labels and not spec.steps:
            # Files that are yet to be labelled cannot have their labels in their names.
            spec = spec.model_copy(update={"source": spec.source.model_copy(update={"path_columns": None})})
        return sources_of(spec, self.code, data, scratch=None, extra=self.extra)[1]

    def layout(self, listing: Listing) -> Layout:
        """Reads a sample, which shows a column that is lacking, and those that the steps add."""
        spared = {
            *(() if self.needs_labels else ["label", "weight"]),
            *(() if self.needs_kept or self.spec.transform else ["kept"]),
        }
        layout = infer_layout(self.spec, self.code, listing.files, to_predict=True, spared=spared, extra=self.extra)
        reads_labels = self.needs_labels or bool(self.spec.steps)
        return dataclasses.replace(layout, graph_columns=self.description.columns, reads_labels=reads_labels)
