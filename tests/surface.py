"""Lists the public surface. After an addition: python tests/surface.py > tests/surface.txt

Annotations are left out, since they print differently from one Python to the next.
"""

import argparse
import ast
import importlib
import inspect

from pager.cli import _parser
from pager.formats.outside import FORMATS, options_of
from pager.ingest.options import option_names

EXTRAS = ("pager.xgboost", "pager.transformers")  # each needs the library that it is named for
MODULES = ("pager", "pager.formats", "pager.memory", "pager.cuda", *EXTRAS)
NOT_CALLED = ("Dataset", "Field", "Mix", "Page", "Pages", "Stats", "Tad")  # users receive these
OPERATORS = {
    f"__{name}__" for name in ("len", "getitem", "setitem", "iter", "next", "enter", "exit")
}


def is_ours(kind):
    return kind.__module__.partition(".")[0] == "pager"


def signature(function):
    found = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in found.parameters.values() if p.name != "self"]
    return str(inspect.Signature(bare)).replace("=Ellipsis", "=...")


def assigned_attributes(kind):
    """Those that only instances have, some of which take a GPU to make."""
    return {
        node.attr
        for node in ast.walk(ast.parse(inspect.getsource(kind)))
        if isinstance(node, ast.Attribute)
        and isinstance(node.ctx, ast.Store)
        and ast.unparse(node.value) == "self"
    }


def members(prefix, kind):
    """With those that it inherits from internal classes."""
    names = {
        name
        for base in filter(is_ours, kind.__mro__)
        for name in (*vars(base), *inspect.get_annotations(base), *assigned_attributes(base))
        if not name.startswith("_") or name in OPERATORS
    }
    for name in sorted(names):
        member = getattr(kind, name, None)
        if name in OPERATORS:
            yield from [f"{prefix}.{name}"] * (member is not None)  # None refuses the operation
        elif inspect.isroutine(member) and callable(member):
            yield f"{prefix}.{name}{signature(member)}" + ", class method" * inspect.ismethod(
                member
            )
        else:
            yield f"{prefix}.{name}" + ", settable" * bool(getattr(member, "fset", None))


def promised_base(kind, module):
    """The nearest that users can count on: an error, a protocol, or another library's class."""
    for base in kind.__mro__[1:]:
        if issubclass(base, Exception) or base.__module__ == "collections.abc":
            return base.__name__
        if module in EXTRAS:
            return f"{base.__module__.partition('.')[0]}.{base.__name__}"
    return None


def module_lines(module):
    imported = importlib.import_module(module)
    for name in sorted(imported.__all__ + ["zip"] * (module == "pager")):
        value = getattr(imported, name)
        if inspect.isclass(value):
            is_called = name not in NOT_CALLED and not issubclass(value, Exception)
            base = promised_base(value, module)
            yield (
                name
                + (signature(value.__init__) if is_called else "")
                + f", subclass of {base}" * bool(base)
            )
            if name != "Trainer":  # whose members are those of transformers
                yield from members(name, value)
        elif inspect.isroutine(value):
            yield name + signature(value)
        else:
            yield name
            yield from () if inspect.ismodule(value) else members(name, type(value))


def source_lines():
    """`open` and `convert` take these as further keywords."""
    yield from sorted(option_names().difference(*map(options_of, FORMATS)))
    for format, opener in sorted(FORMATS.items()):
        parameters = inspect.signature(opener).parameters
        own = (f"{name}={parameters[name].default!r}" for name in sorted(options_of(format)))
        yield ", ".join([f"format={format!r}", *own])


def argument_line(action):
    notes = [" ".join(action.option_strings) or action.metavar]
    notes += [f"takes {action.nargs}"] * (action.nargs not in (None, 0))
    notes += ["takes a value"] * (action.nargs is None and bool(action.option_strings))
    notes += ["repeats"] * isinstance(action, argparse._AppendAction)
    notes += ["required"] * (action.required and bool(action.option_strings))
    notes += [f"one of {'|'.join(action.choices or ())}"] * bool(action.choices)
    notes += [f"alone {action.const!r}"] * (action.nargs == "?" and action.const is not None)
    notes += [f"default {action.default!r}"] * (action.default not in (None, argparse.SUPPRESS))
    return ", ".join(notes)


def command_lines():
    """Positional arguments keep their order. Commands that have the same flag share its line."""
    (commands,) = (action.choices for action in _parser()._actions if not action.option_strings)
    flags = {}
    for name, parser in sorted(commands.items()):
        places = (argument_line(action) for action in parser._actions if not action.option_strings)
        yield f"{name}: {'; '.join(places)}".removesuffix(": ")
        for action in parser._actions:
            if action.option_strings:
                flags.setdefault(argument_line(action), []).append(name)
    yield from (f"{line} [{' '.join(names)}]" for line, names in sorted(flags.items()))


SECTIONS = {module: lambda module=module: module_lines(module) for module in MODULES}
SECTIONS |= {"options of sources": source_lines, "command line": command_lines}

if __name__ == "__main__":
    print("\n\n".join("\n".join([f"# {title}", *lines()]) for title, lines in SECTIONS.items()))
