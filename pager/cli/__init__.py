"""The `pager` command."""

import argparse
import importlib.metadata
import os
import re
import sys
import warnings
from collections.abc import Sequence

from ..errors import PagerError
from . import convert, demo, doctor, export, head, info, scan, verify
from .output import printable

_COMMANDS = (convert, export, info, head, verify, scan, doctor, demo)


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *given: object, **more: object) -> None:
        try:
            print("gpu-pager", importlib.metadata.version("gpu-pager"))
        except importlib.metadata.PackageNotFoundError:
            print("gpu-pager, not installed")
        parser.exit()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="pager",
        description="Stream data larger than GPU memory to the GPU.",
        epilog="pager COMMAND --help lists a command's options.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the release and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in _COMMANDS:
        name, summary = module.__name__.rpartition(".")[2], module.__doc__
        command = commands.add_parser(name, help=summary, description=summary)
        module.add_arguments(command)
        if usage := getattr(module, "USAGE", None):  # a list of every flag would bury an error
            command.usage = f"%(prog)s {usage} [options]"
        flags = [action.dest for action in command._actions if action.option_strings]
        command.set_defaults(run=module.run, flags=flags)
    return parser


def _in_flags(message: str, flags: Sequence[str]) -> str:
    """Messages name options as Python has them. Those of this command become its flags."""

    def flag(name: str) -> str:
        return f"--{name.replace('_', '-')}"

    def with_value(found: re.Match[str]) -> str:
        name, value = found["name"], found["word"] or found["value"]
        if value in ("True", "False") and not found["word"]:
            return flag(f"no_{name}" if value == "False" else name)
        return f"{flag(name)} {value}".rstrip()

    names, compound = "|".join(flags), "|".join(name for name in flags if "_" in name)
    message = re.sub(r"fill=\{'(.*?)': \.\.\.\}", r"--fill '\1=...'", message)
    value = r"""(?P<quote>['"])(?P<word>\w[\w:-]*)(?P=quote)|(?P<value>\w+|[^\s,.;)]?)"""
    message = re.sub(rf"(?<![^ (])(?P<name>{names})=(?:{value})", with_value, message)
    bare = rf"^(?:{names})(?= (?:must|asks|names) )"
    if compound:
        bare += rf"|(?<= )(?:{compound})(?=[ ,.;]|$)"
    return printable(re.sub(bare, lambda found: flag(found[0]), message))


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    if not (sys.argv[1:] if argv is None else argv):
        parser.exit(2, parser.format_help())
    arguments = parser.parse_args(argv)

    def show_warning(message: Warning | str, *where: object, **more: object) -> None:
        print(f"pager: warning: {_in_flags(str(message), arguments.flags)}", file=sys.stderr)

    try:
        with warnings.catch_warnings():
            warnings.showwarning = show_warning
            arguments.run(arguments)
        print(end="", flush=True)  # sys.stdout is None if it was closed
    except KeyboardInterrupt:
        print("pager: interrupted", file=sys.stderr)
        return 130
    except BrokenPipeError:  # as in `pager info | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (PagerError, OSError, ValueError, TypeError, MemoryError, ImportError) as error:
        message = _in_flags(str(error), arguments.flags)
        if isinstance(error, OSError) and error.filename is not None:
            reason = _in_flags(str(error.strerror), arguments.flags)
            message = f"{printable(str(error.filename))}: {reason}"
        print(f"pager: {message}", file=sys.stderr)
        return 1
    return 0
