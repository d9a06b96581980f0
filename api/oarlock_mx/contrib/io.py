"""`mx.contrib.io`: feeding a Module from Gluon's DataLoader."""

from typing import Any

from oarlock_mx import ndarray as nd
from oarlock_mx.io import DataDesc, DataIter

__all__ = ["DataLoaderIter"]


class DataLoaderIter(DataIter):
    """The loader's batches of (data, label), in `dtype`. A short one is padded with zeros to the size of the first."""

    def __init__(
        self, loader: Any, data_name: str = "data", label_name: str = "softmax_label", dtype: Any = "float32"
    ) -> None:
        data, label = next(iter(loader))
        super().__init__(len(data))
        self._loader, self.dtype = loader, dtype
        self.provide_data = [DataDesc(data_name, data.shape, dtype)]
        self.provide_label = [DataDesc(label_name, label.shape, dtype)]
        self._current_batch: Any = None
        self.reset()

    def reset(self) -> None:
        self._iter = iter(self._loader)

    def iter_next(self) -> bool:
        self._current_batch = next(self._iter, None)
        return self._current_batch is not None

    def _padded(self, part: Any) -> list[Any]:
        part = part.astype(self.dtype)
        if pad := self.getpad():
            part = nd.concat(part, nd.zeros((pad, *part.shape[1:]), part.context, self.dtype), dim=0)
        return [part]

    def getdata(self) -> list[Any]:
        return self._padded(self._current_batch[0])

    def getlabel(self) -> list[Any]:
        return self._padded(self._current_batch[1])

    def getpad(self) -> int:
        return self.batch_size - len(self._current_batch[0])
