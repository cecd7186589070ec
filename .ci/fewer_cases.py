"""A pytest plugin that runs each test with every value of each parameter, in few combinations.

The choice depends only on the names of the cases, so it is the same in every run.
"""

import collections
import zlib

import pytest


def values_of(case: pytest.Item) -> set[tuple[str, int]]:
    """Values need not be hashable, but the cases of a test share them, so identity tells."""
    parameters = case.callspec.params if hasattr(case, "callspec") else {"": None}
    return {(name, id(value)) for name, value in parameters.items()}


def covering(cases: list[pytest.Item]) -> list[pytest.Item]:
    """Takes the case that brings the most new values, until none is missing."""
    # In their own order, all later cases would have the first value of the shorter parameters.
    scrambled = sorted(cases, key=lambda case: zlib.crc32(case.nodeid.encode()))
    missing, chosen = set().union(*map(values_of, cases)), []
    while missing:
        chosen.append(max(scrambled, key=lambda case: len(values_of(case) & missing)))
        missing -= values_of(chosen[-1])
    return chosen


@pytest.hookimpl(trylast=True)  # after -k and -m, so that no value is left to a case that they drop
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    cases_of_tests = collections.defaultdict(list)
    for item in items:
        cases_of_tests[item.nodeid.partition("[")[0]].append(item)
    chosen = {case for cases in cases_of_tests.values() for case in covering(cases)}
    config.hook.pytest_deselected(items=[item for item in items if item not in chosen])
    items[:] = [item for item in items if item in chosen]
