"""Guesses what a label's column holds."""

import numpy as np
import pyarrow.compute as pc

from beam_pipeline.kinds import LABELS
from beam_pipeline.parsing import cells
from beam_pipeline.parsing.lists import form_of, spaces_part_tokens
from recordmill.guess import FLAGS, MOST_CLASSES, Guess, Guesser
from recordmill_core import arrays
from recordmill_core.errors import Error


class LabelGuesser(Guesser):
    """Tries the four kinds of label on one column's sample."""

    def label(self) -> Guess:
        if self._is_empty:
            raise Error(f"--label {self._name}: it is empty in every sampled row. Is this the file to train on?")
        if guess := self._named_classes() or self._set_label() or (self._is_text and self._single_label()):
            return guess
        raise Error(f"--label {self._name}: a label must be a category, a set, a boolean or a number.")

    def _named_classes(self) -> Guess | None:
        if not (classes := self._table.class_names.get(self._name)):
            return None
        options = {"kind": "set" if self._is_list else "category", "indexed": True, "vocabulary": classes}
        options |= {"missing": ["-1"]} if self._share("^-1$") else {}
        return self._tried(LABELS, options, "positions among the classes that the data set names")

    def _set_label(self) -> Guess | None:
        if self._is_list or self._share(FLAGS) > 0.9 or form_of(self._text) not in (None, "delimited"):
            guess = self._tried(LABELS, {"kind": "set"}, "a list of classes")
            if (
                guess
                and guess.values is not None
                and cells.matches(guess.values.flatten(), r"^-?\d*\.\d+").mean() > 0.5
            ):
                raise Error(f"--label {self._name}: it holds lists of amounts. Give each a column, as a number label.")
            return guess
        if self._is_text and self._has_spaced_tags() and not (self._number() or self._datetime()):
            return self._try("set", "classes between spaces; write `category` if each phrase is one", separator=" ")
        return None

    def _has_spaced_tags(self) -> bool:
        """Tags come in any number, and make more phrases than there are words."""
        if not self._share(" ") or self._share("[|;,]"):
            return False
        words, lengths = arrays.unnest(pc.utf8_split_whitespace(self._counts.tokens))
        are_combined = len(lengths) > 1.5 * len(words.unique()) and len(np.unique(lengths)) > 2
        return bool(spaces_part_tokens(self._text) or are_combined)

    def _single_label(self) -> Guess | None:
        guess = self._boolean() or self._number() or self._set()
        if not guess or guess.options["kind"] == "category":
            return self._category()
        if guess.options["kind"] != "number" or guess.values is None or self._has_unit:
            return guess
        distinct = np.unique(arrays.numpy(guess.values.drop_null()))
        if (
            len(distinct) > MOST_CLASSES
            or (distinct != np.rint(distinct)).any()
            or len(self._text) <= 2 * len(distinct)
        ):
            return guess
        why, markers = f"{len(distinct)} whole numbers, taken as classes", guess.options.get("missing", [])
        # Classes that count from 0, beside a -1 that is too rare to be one of them.
        if distinct[:2].tolist() == [-1, 0] and self._share("^-1$") < 0.25 / len(distinct):
            return self._try("category", f"{why}, and -1 as no label", missing=[*markers, "-1"])
        options = {"missing": markers} if markers else {}
        return self._try("category", f"{why}; write `number` if they are amounts", **options)
