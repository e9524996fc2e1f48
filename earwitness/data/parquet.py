"""Parquet files, read by column, so that audio stored inside costs nothing until it is asked for."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow
import pyarrow.parquet

from earwitness.data import storage
from earwitness.errors import UserError

CLIPS_AT_ONCE = 16


def measure(location: str) -> tuple[int, int]:
    """The unpacked bytes and the rows that `read_records` would give."""
    with _open(location) as file:
        groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
        columns = _plain_columns(file)
        size = sum(group.column(index).total_uncompressed_size for group in groups for index in columns)
        return size, file.metadata.num_rows


def read_records(location: str) -> list[dict[str, Any]]:
    """Every row, less its bytes and samples."""
    with _open(location) as file:
        return file.read(list(_plain_columns(file).values())).to_pylist()


def binary_columns(location: str) -> list[str]:
    """Paths such as `audio.bytes`, which is where a hub data set keeps its files. A row may hold a list."""
    with _open(location) as file:
        return [column.path for column in file.schema if _is_binary(column) and column.max_repetition_level <= 1]


def stream_column(location: str, path: str) -> Iterator[Any]:
    """A binary column's cells in order: bytes, a list of them, or None. At most one row group is in memory."""
    with _open(location) as file:
        for group in range(file.num_row_groups):
            for batch in file.iter_batches(CLIPS_AT_ONCE, [group], [path], use_threads=False):
                yield from map(_unwrapped, batch.column(0).to_pylist())


def _unwrapped(cell: Any) -> Any:
    """Only one field of any struct was read."""
    if isinstance(cell, dict):
        return _unwrapped(*cell.values())
    return list(map(_unwrapped, cell)) if isinstance(cell, list) else cell


def _plain_columns(file: pyarrow.parquet.ParquetFile) -> dict[int, str]:
    """A hub data set keeps decoded samples in a list named `array`."""
    columns = enumerate(file.schema)
    return {index: c.path for index, c in columns if not (_is_binary(c) or ".array.list." in c.path)}


def _is_binary(column: pyarrow.parquet.ColumnSchema) -> bool:
    return column.physical_type == "BYTE_ARRAY" and column.logical_type.type == "NONE"


@contextmanager
def _open(location: str) -> Iterator[pyarrow.parquet.ParquetFile]:
    with storage.reading(location) as stream:
        try:
            # With no buffer size, or with pre-buffering, Arrow holds a whole column of the row group at once.
            yield pyarrow.parquet.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
        except (pyarrow.ArrowException, OSError) as error:
            raise UserError(f"Cannot read {location} as Parquet: {error} Download it again.") from error
