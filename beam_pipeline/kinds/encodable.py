"""What texts and images share: a pretrained `encoder` may make a vector of each."""

import abc
import os
from typing import Annotated

from pydantic import AfterValidator, ValidationInfo
from pydantic.json_schema import SkipJsonSchema

from beam_pipeline.kinds.base import Kind
from recordmill_core import files
from recordmill_core.folder.tensors import Encoding, Tensor
from recordmill_core.options import Text, base_folder
from recordmill_core.pretrained.extra import HUBS

RAW = "_raw"


def _preset_or_folder(name: str, info: ValidationInfo) -> str:
    if name.startswith(HUBS):
        return name
    folder = files.resolve(name, base_folder(info))
    return folder if "/" in name or os.path.isdir(folder) else name


class Encodable(Kind):
    """A feature that a pretrained model can read."""

    encoder: Annotated[Text, AfterValidator(_preset_or_folder)] | None = None
    """A pretrained model: a KerasHub preset, `hf://owner/name`, or a folder that holds either."""
    encoding: SkipJsonSchema[Encoding | None] = None
    """The data folder's copy of it."""

    @abc.abstractmethod
    def fetch_encoder(self, name: str, data_folder: str) -> Encoding:
        """Copies the encoder into a data folder."""

    def encoded_tensors(self, suffix: str) -> dict[str, Tensor]:
        """Describes the vector and, for whoever must encode again, what it was made from."""
        assert self.encoding
        vector = Tensor(role="encoded", shape=[self.encoding.width], companion=RAW, encoding=self.encoding)
        return {suffix: vector, RAW: Tensor(role="raw", dtype="string")}
