"""The pytest plugin behind `make test` and `make test-all`.

`--tier=quick` leaves out the tests that are marked `full` or `gpu`, and skips those that turn out
to need a large library. It hides those libraries, so that it is the same in any environment.
`--tier=all` runs everything, and takes a missing library for a failure.
"""

import importlib.machinery
import pathlib
import sys

import pytest

LARGE_LIBRARIES = {
    *("accelerate", "cuda", "jax", "lightning", "nvidia", "sklearn", "torch", "xgboost"),
    *("anndata", "deltalake", "matplotlib", "netCDF4", "polars", "tensorstore", "xarray"),
    *("aiohttp", "dask", "distributed", "gcsfs", "huggingface_hub", "moto", "obstore", "s3fs"),
    *("adlfs", "azure", "datasets", "duckdb", "megatron", "pyiceberg", "transformers"),
    "webdataset",
}


def pytest_addoption(parser):
    parser.addoption("--tier", choices=["quick", "all"], help="see CONTRIBUTING.md")
    parser.addoption("--list-passed", type=pathlib.Path, help="a file for the tests that pass")
    parser.addoption("--omit-listed", type=pathlib.Path, help="leave out the tests in that file")


def pytest_configure(config):
    if tier := config.getoption("--tier"):
        config.pluginmanager.register(QuickTier() if tier == "quick" else FullTier())
    if (file := config.getoption("--list-passed")) and not hasattr(config, "workerinput"):
        config.pluginmanager.register(PassedList(file))


def pytest_collection_modifyitems(config, items):
    if file := config.getoption("--omit-listed"):
        listed = set(file.read_text().splitlines())
        _deselect(config, items, lambda item: item.nodeid in listed)


def _deselect(config, items, is_unwanted):
    config.hook.pytest_deselected(items=list(filter(is_unwanted, items)))
    items[:] = [item for item in items if not is_unwanted(item)]


class _SmallPathFinder(importlib.machinery.PathFinder):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        return None if name in LARGE_LIBRARIES else super().find_spec(name, path, target)


def _missing_library(error):
    """Returns the large library whose absence caused this error, if there is one."""
    while error is not None:
        if isinstance(error, ModuleNotFoundError) and error.name in LARGE_LIBRARIES:
            return error.name
        error = error.__cause__ or error.__context__
    return None


class QuickTier:
    def __init__(self):
        sys.meta_path[sys.meta_path.index(importlib.machinery.PathFinder)] = _SmallPathFinder

    def pytest_collection_modifyitems(self, config, items):
        _deselect(config, items, lambda item: any(map(item.get_closest_marker, ["full", "gpu"])))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self):
        try:
            return (yield)
        except Exception as error:
            if library := _missing_library(error):
                pytest.skip(f"it needs {library}")
            raise

    pytest_runtest_setup = pytest_runtest_call

    def pytest_terminal_summary(self, terminalreporter):
        terminalreporter.line("`make test-all` also runs the tests that were skipped or left out.")


class FullTier:
    def __init__(self):
        import_or_skip = pytest.importorskip

        def import_or_fail(*arguments, **options):
            try:
                return import_or_skip(*arguments, **options)
            except pytest.skip.Exception as skip:
                pytest.fail(f"the full environment must have every library: {skip}")

        pytest.importorskip = import_or_fail


class PassedList:
    def __init__(self, file):
        self._file, self._passed = file, []

    def pytest_runtest_logreport(self, report):
        if report.when == "call" and report.passed:
            self._passed.append(report.nodeid)

    def pytest_sessionfinish(self):
        self._file.write_text("".join(f"{name}\n" for name in self._passed))
