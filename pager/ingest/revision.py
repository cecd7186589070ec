"""How a conversion starts anew, once its rows show that it needs other fields."""

import dataclasses

from ..errors import FormatError
from .options import Options


class Revision(FormatError):
    """Ends a conversion's pass, also from within a task. Where nothing converts, it is an error.

    `kinds` are those of fields that cannot be categories. `members` have only now turned up.
    """

    def __init__(
        self, message: str, kinds: dict[str, str] | None = None, members: tuple[str, ...] = ()
    ) -> None:
        super().__init__(message)
        self.kinds, self.members = kinds or {}, members

    def applied_to(self, options: Options) -> Options:
        members = tuple(dict.fromkeys(options.late_members + self.members))
        return dataclasses.replace(options, kinds=options.kinds | self.kinds, late_members=members)
