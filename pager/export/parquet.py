"""One Parquet file, with a column for each field and a row group for each batch."""

from ..plan.on_host import exact_nbytes
from ..plan.selection import Selection
from ..progress import progress_bar
from .target import PathLike, new_file
from .values import batches


def to_parquet(selection: Selection, path: PathLike, progress: bool | None) -> None:
    try:
        from pyarrow import parquet
    except ImportError as error:
        raise ImportError(
            f"Parquet needs pyarrow ({error}); install it with: pip install 'gpu-pager[arrow]'"
        ) from error
    from .arrow_tables import TableMaker

    maker = TableMaker(selection)
    with (
        new_file(path) as file,
        progress_bar(progress, "export", exact_nbytes(selection)) as advance,
        parquet.ParquetWriter(file, maker.schema) as writer,
    ):
        for batch in batches(selection, advance):
            writer.write_table(maker.table(batch))
