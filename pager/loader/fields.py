"""Sorts a loader's fields by the way that they take into a batch."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..formats.schema import STRING_KINDS, Field, Schema
from ..images.options import Images, decoded_field
from ..images.workers import check_pillow


class Ways(NamedTuple):
    """Text and bytes are read on the host. Of those, pictures then go on to the device."""

    stored: dict[str, Field]  # all fields of a batch in their order, as they are before decoding
    decode: dict[str, Images]

    @property
    def on_host(self) -> dict[str, Field]:
        return {name: f for name, f in self.stored.items() if f.kind in STRING_KINDS}

    @property
    def on_device(self) -> dict[str, Field]:
        return {name: f for name, f in self.stored.items() if f.kind not in STRING_KINDS}

    @property
    def as_arrays(self) -> dict[str, Field]:
        """The fields that a batch has on the device, decoded."""
        return self.on_device | {name: decoded_field(each) for name, each in self.decode.items()}


def check_decode(decode: Any, fields: Schema) -> dict[str, Images]:
    if decode is None:
        return {}
    example = "as in {'image': pager.Images(224)}"
    if not isinstance(decode, Mapping):
        raise TypeError(f"decode takes a dict by field, {example}, not {decode!r:.60}")
    for name, images in decode.items():
        if name not in fields:
            raise ValueError(f"decode names {name!r}, but the fields are {list(fields)}")
        if not isinstance(images, Images):
            raise TypeError(f"decode takes a pager.Images, {example}, not {images!r:.60}")
        if (kind := fields[name].kind) != "bytes":
            raise ValueError(f"decode needs a bytes field, and {name!r} is {kind}")
        check_pillow()
    # Workers could not unpickle a subclass from the user's script.
    return {name: Images(i.size, crop=i.crop, flip=i.flip) for name, i in decode.items()}


def check_stay_on_host(dtypes: Any, ways: Ways) -> None:
    for name, field in ways.on_host.items():
        if isinstance(dtypes, Mapping) and name in dtypes and name not in ways.decode:
            remedy = "; decode= makes arrays of pictures" * (field.kind == "bytes")
            raise ValueError(f"dtypes names {name!r}, but a {field.kind} field is a list{remedy}")
