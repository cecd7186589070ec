"""Makes a source of files that are read where they lie."""

import dataclasses
from typing import Any

from numpy.typing import NDArray

from ..dataset import Dataset
from ..errors import FormatError
from ..formats.outside import FOLDER_FORMATS, is_slow_to_open
from ..formats.outside.arrays import Array, Lists, Reader
from ..formats.outside.contents import Contents
from ..formats.outside.members import InPlaceListMember, coded_cells
from ..formats.outside.zarr import is_zarr_object, local_path
from ..formats.schema import TIME_DTYPE, Field
from ..remote.urls import Url
from ..sources.computed import HostReader
from ..sources.in_place import InPlace
from ..sources.ragged_in_place import RaggedInPlace
from ..sources.source import Source
from .datasets import is_dataset, is_plain_folder, must_be_downloaded, open_source
from .field_recipe import FieldRecipe
from .folders import folder_files
from .options import Options, chosen_members
from .recipe import Recipe
from .revision import Revision


@dataclasses.dataclass(frozen=True, eq=False)
class _Computed(Array):
    """A field that is stacked, cast or given other codes as it is read."""

    output: FieldRecipe
    field: Field
    members: list[tuple[Array, tuple[str, ...] | None]]  # with their categories

    def read(self, reader: Reader, start: int, stop: int) -> NDArray[Any]:
        cells = []
        for column, (array, labels) in zip(self.output.columns, self.members, strict=True):
            each = coded_cells(array.read(reader, start, stop), labels, array.path)
            cells.append(column.recoded(each))
        rendered: NDArray[Any] = self.output.render(cells, self.field, self.path)
        return rendered

    def parts(self) -> tuple[Array, ...]:
        return tuple(part for array, _ in self.members for part in array.parts())


def _array(contents: Contents, output: FieldRecipe, field: Field) -> Array:
    members = [contents.members[column.name] for column in output.columns]
    found = [(member.array, member.categories) for member in members if member.array]
    array, labels = found[0]
    dtype = field.attrs.get(TIME_DTYPE) if array.dtype.kind in "mM" else field.dtype.name
    same_codes = labels is None or labels == (field.categories or ())[: len(labels)]
    shape = (array.shape[0], *field.shape)
    if not output.stacked and (array.dtype.name, array.shape) == (dtype, shape) and same_codes:
        return array
    computed = _Computed(contents.path, field.dtype, shape, output, field, found)
    computed.read(HostReader(), 0, 0)  # tells now if the shapes do not fit
    return computed


def _lists(contents: Contents, output: FieldRecipe, field: Field) -> Lists | None:
    """The ragged rows of a file, if the field is just those."""
    member = contents.members[output.columns[0].name]
    if output.stacked or not isinstance(member, InPlaceListMember):
        return None
    values = member.lists.values
    stored = "ragged", values.dtype, (None, *values.shape[1:])
    return member.lists if (field.kind, field.dtype, field.shape) == stored else None


def _source(files: list[Contents], recipe: Recipe, fields: dict[str, Field]) -> Source | None:
    """Gives None if the fields are not what the files hold, as like= may have it."""
    name = files[0].path + f" and {len(files) - 1} more" * (len(files) > 1)
    outputs = recipe.outputs.items()
    members = (file.members[member] for file in files for member in recipe.members())
    if all(member.array for member in members):
        if any(field.kind != "dense" for field in fields.values()):
            return None
        shards = [{n: _array(file, output, fields[n]) for n, output in outputs} for file in files]
        return InPlace(name, fields, recipe.attrs, shards)
    ragged_shards = []
    for file in files:
        lists, *others = {_lists(file, output, fields[n]) for n, output in outputs}
        if lists is None or others:
            return None
        ragged_shards.append(lists)
    return RaggedInPlace(name, fields, recipe.attrs, ragged_shards)


def _ways_to_convert(items: list[Any]) -> str:
    """The advice for a source that must be converted.

    `cache=` helps only where it can tell that the source has changed.
    """
    can_cache = all(
        isinstance(item, str | Url) or (is_zarr_object(item) and local_path(item)) for item in items
    )
    return "Make a dataset of it with pager.convert" + (
        " or `pager convert`, or open it with cache=DIR, which converts it once" * can_cache
    )


def open_in_place(items: list[Any], options: Options, may_convert: bool) -> Source | None:
    """Opens the files where they lie.

    Gives None if they must be converted and `may_convert` allows it.
    """
    recipe, reader, files = Recipe(options), HostReader(), []
    chosen = None if options.fields is None else set(chosen_members(options.fields))
    remedy = _ways_to_convert(items)

    def needs_converting(path: str, what: str = "it") -> FormatError:
        return FormatError(f"{path}: {what} cannot be read in place. {remedy}")

    for item in items:
        if options.format not in FOLDER_FORMATS and is_plain_folder(item):
            if may_convert:
                return None
            folder_files(item)  # raises, unless converting would help
            raise needs_converting(str(item), "a folder of tables")
        if must_be_downloaded(item):
            if may_convert:
                return None
            raise needs_converting(str(item), "a file of this kind under a URL")
        if is_slow_to_open(item, options.format, options.own):
            if may_convert:
                return None
            raise needs_converting(item)
        contents = open_source(item, options)
        if not contents.in_place:
            contents.resources.close()
            if may_convert:
                return None
            if isinstance(item, Dataset) or is_dataset(item):
                what = "a view or change of a dataset"
                what = "a dataset beside other sources" if len(items) > 1 else what
                raise needs_converting(contents.path, what)
            raise needs_converting(contents.path)
        path, members = contents.path, contents.members
        for name, member in members.items():
            if member.is_unpacked and options.fill:
                member.array = None  # an array has no way to say which values are missing
            is_in_place = member.array or isinstance(member, InPlaceListMember)
            if member.problem or is_in_place or (chosen is not None and name not in chosen):
                continue
            if may_convert:
                return None
            if not member.is_text or member.string_kind or chosen is not None:
                raise needs_converting(path, repr(name))
            member.problem = f"text gets codes only when it is converted. {remedy}"
        recipe.meet(contents)
        try:
            recipe.observe({n: members[n].read(reader, 0, 0) for n in recipe.members()}, path)
        except Revision as revision:
            if may_convert:
                return None
            raise FormatError(f"{revision}. {remedy}") from None
        files.append(contents)
    source = _source(files, recipe, recipe.finish())
    if source is None and not may_convert:
        raise needs_converting(files[0].path)
    return source
