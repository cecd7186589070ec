"""Makes the plans of all datasets of a loader, which share its memory, pins and descriptors."""

from collections.abc import Sequence

from ..devices import Device
from ..stats import Stats
from ..transfer.file_table import FEW_FILES
from ..transfer.pinning import Pinning
from ..transfer.streams import Plan, shared_slot_bytes
from ..transfer.transport import Transport
from ..transfer.workspace import Workspace
from .batches import BatchPlanner, Options, Want, means_for
from .budget import Means
from .checks import check_slot_fits
from .route import Cut, Route, choose_route

_RANKS_OF_A_MACHINE = 8


def plans_for(
    wants: Sequence[Want], memory: int | None, device: Device, stats: Stats, options: Options
) -> list[Plan]:
    means = means_for(device, options.transport)
    memories = [memory] * len(wants)
    if memory is not None and len(wants) > 1:
        memories = list(_divide(memory, wants, means))
    routes = [
        choose_route(*want, means._replace(memory=own))
        for want, own in zip(wants, memories, strict=True)
    ]
    least = sum(_one_slot_each(*pair) for pair in zip(wants, routes, strict=True))
    unit = "window" if any(route.cut is Cut.WINDOWS for route in routes) else "page"
    note = ", for one in each lane of each dataset" * wants[0].demand.is_shared
    check_slot_fits(memory, least, unit, note)

    pinning = _pinning(wants, device, stats) if means.pins else None
    reach_bytes = sum(selection.nbytes(demand.reach_rows) for selection, demand in wants)
    shared = reach_bytes, pinning, Workspace(), min(2 * FEW_FILES // len(wants), FEW_FILES)
    plans = []
    for want, route, own in zip(wants, routes, memories, strict=True):
        history, pass_rows = want.selection.source.history, want.demand.pass_rows
        transport = Transport(options.transport, device, history, pass_rows, *shared)
        own = own and max(own, _one_slot_each(want, route))
        plans.append(BatchPlanner(want, route, own, transport, device, stats, options).plan())
    if memory is not None and wants[0].demand.is_shared:
        _fit_depths(plans, memory - sum(plan.kept_bytes for plan in plans))
    elif len(plans) > 1:
        _fit_depths(plans, 2 * options.shuffle_bytes)
    if memory is None and wants[0].demand.is_shared:
        _deepen(plans, routes, min(options.shuffle_bytes, 4 * means.prefetch_bytes))
    return plans


def _deepen(plans: list[Plan], routes: list[Route], nbytes: int) -> None:
    """Read further ahead where windows are planned together, if all slots then fit `nbytes`.

    Lanes move in step, so they all plan during the same batch, and the link needs work meanwhile.
    """
    depth = nbytes // sum(plan.streams * shared_slot_bytes(plan) for plan in plans)
    for plan, route in zip(plans, routes, strict=True):
        plan.depth = max(plan.depth, min(depth, route.windows_at_once // 2))


def _one_slot_each(want: Want, route: Route) -> int:
    return want.demand.streams * route.budget.slot_bytes


def _divide(memory: int, wants: Sequence[Want], means: Means) -> list[int]:
    """Give each dataset what its slots need, and divide the rest by weight, for keeping rows.

    What a small dataset has no use for goes to the others.
    """
    needs = [2 * _one_slot_each(want, choose_route(*want, means)) for want in wants]
    if (spare := memory - sum(needs)) <= 0:
        return [max(need * memory // sum(needs), 1) for need in needs]
    weights = [want.demand.most_bytes for want in wants]
    uses = [selection.nbytes(demand.reach_rows) * 9 // 8 for selection, demand in wants]
    left = sum(weights)
    for at in sorted(range(len(wants)), key=lambda at: uses[at] / weights[at]):
        more = spare * weights[at] // left
        more = more if left == weights[at] else min(more, uses[at] + needs[at])
        needs[at], spare, left = needs[at] + more, spare - more, left - weights[at]
    return needs


def _fit_depths(plans: list[Plan], nbytes: int) -> None:
    """Have the streams with the smallest slots do without reading ahead, until all slots fit."""
    excess = sum(plan.depth * plan.streams * shared_slot_bytes(plan) for plan in plans) - nbytes
    for plan in sorted(plans, key=shared_slot_bytes):
        if excess > 0:
            excess -= (plan.depth - 1) * plan.streams * shared_slot_bytes(plan)
            plan.depth = 1


def _pinning(wants: Sequence[Want], device: Device, stats: Stats) -> Pinning:
    """Ranks that read other rows pin other pieces, and all of those must fit the machine's RAM."""
    nbytes = first_rows = 0
    for selection, demand in wants:
        share = min(_RANKS_OF_A_MACHINE * demand.reach_rows / max(selection.view.rows, 1), 1)
        nbytes += int(selection.spanned_bytes * share)
        first_rows += max(demand.pass_rows - selection.source.history.rows_read, 0)
    return Pinning(device, stats, nbytes, first_rows)
