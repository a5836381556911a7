"""Adds up what a job's tasks report."""

from collections.abc import Callable, Iterable
from typing import Any

import apache_beam as beam

from recordmill_core.folder.scratch import Scratch


class _Add(beam.CombineFn):
    def __init__(self, empty: Callable[[], Any], scratch: Scratch) -> None:
        self._empty, self._scratch = empty, scratch

    def create_accumulator(self) -> Any:
        return self._empty()

    def add_input(self, total: Any, part: Any) -> Any:
        with self._scratch.guard():
            total.add(part)
        return total

    def merge_accumulators(self, parts: Iterable[Any]) -> Any:
        total = self._empty()
        for part in parts:
            self.add_input(total, part)
        return total

    def extract_output(self, total: Any) -> Any:
        return total


def add_up(empty: Callable[[], Any], scratch: Scratch) -> beam.PTransform:
    """Takes one report or more, and gives their total. `empty()` makes a report of nothing, which can `add` others."""
    return beam.CombineGlobally(_Add(empty, scratch)).without_defaults()
