"""Writes the tables and the chart of a run: python bench/report.py FOLDER/results.json"""

import json
import pathlib
import statistics
import sys

COLOURS = {
    "gpu-pager": "#0072b2",
    "kvikio": "#e69f00",
    "DataLoader": "#d55e00",
    "TensorStore": "#009e73",
    "Zarr": "#cc79a7",
    "np.memmap": "#8c8c8c",
}


def giga(speed):
    if speed >= 1e11:
        return f"{speed / 1e9:.0f}"
    return f"{speed / 1e9:.3g}" if speed >= 1e7 else f"{speed / 1e9:.1g}"


def median(case):
    return statistics.median(case["speeds"])


def with_spread(case):
    return f"{giga(median(case))} ({giga(min(case['speeds']))} to {giga(max(case['speeds']))})"


def share(case):
    if not case.get("ceiling"):
        return ""
    ratio, target = median(case) / case["ceiling"]["speed"], case["target"]
    missed = f", **under {target:.2f}**" if target and ratio < target else ""
    return f"{ratio:.2f} of {case['ceiling']['name']}{missed}"


def table(header, rows):
    rows = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def overview_row(case):
    return [
        *(case[label] for label in ("shape", "order", "reader")),
        with_spread(case),
        share(case),
        f"{case['cores']:.1f}",
        giga(case["first_epoch"]) if "first_epoch" in case else "",
        f"{case['first_batch']:.2f}" if "first_batch" in case else "",
        case.get("setting", ""),
    ]


def tables(run):
    cases, about = run["cases"], "; ".join(run["machine"])
    parts = [
        "# Benchmark results",
        f"{about}. Speeds are GB/s: the median, and the range of rounds.",
    ]
    if ceilings := [[c["name"], with_spread(c)] for c in cases if c.get("is_ceiling")]:
        parts += ["## Ceilings", table(["Ceiling", "GB/s"], ceilings)]
    for cache in ("cached", "cold"):
        header = "Rows|Order|Reader|GB/s|Share|Cores|First epoch|First batch, s|Best setting"
        chosen = [case for case in cases if case.get("cache") == cache]
        shapes = [case["shape"] for case in chosen]
        chosen.sort(key=lambda c: (shapes.index(c["shape"]), c["order"], -median(c)))
        if chosen:
            parts += [f"## {cache.title()}", table(header.split("|"), map(overview_row, chosen))]
    others = [case for case in cases if "cache" not in case and "cores" in case]
    if rows := [[c["name"], with_spread(c), share(c), f"{c['cores']:.1f}"] for c in others]:
        parts += ["## Other cases", table(["Case", "GB/s", "Share", "Cores"], rows)]
    if run["notes"]:
        parts += ["## Notes", "\n".join(f"- {note}" for note in run["notes"])]
    return "\n\n".join(parts) + "\n"


def draw_panel(axes, title, cases, group):
    """A bar for each case, with its range. Groups stand apart."""
    place, ticks = 0, {}
    for name in dict.fromkeys(case[group] for case in cases):
        members = [case for case in cases if case[group] == name]
        members.sort(key=lambda case: list(COLOURS).index(case["reader"]))
        ticks[name.replace(" in ", "\nin ")] = place + (len(members) - 1) / 2
        for case in members:
            low, middle, high = (f(case["speeds"]) / 1e9 for f in (min, statistics.median, max))
            axes.barh(place, middle, 0.9, color=COLOURS[case["reader"]], label=case["reader"])
            axes.plot([low, high], [place, place], color="black", linewidth=0.8)
            axes.annotate(
                giga(middle * 1e9),
                (high, place),
                (3, 0),
                textcoords="offset points",
                va="center",
                fontsize=8,
                bbox={"color": "white", "pad": 0},
            )
            place += 1
        place += 0.8
    ceiling = statistics.median(case["ceiling"]["speed"] for case in cases) / 1e9
    axes.axvline(ceiling, color="black", linestyle=":", linewidth=1, zorder=0)
    axes.set_yticks(list(ticks.values()), list(ticks))
    axes.set_ylim(place - 1, -0.9)
    axes.set_xlim(0, 1.16 * max(ceiling, *(max(case["speeds"]) / 1e9 for case in cases)))
    axes.set_title(title, loc="left", fontweight="bold")
    axes.set_xlabel(f"GB/s; dotted: {cases[0]['ceiling']['name']}, {giga(ceiling * 1e9)}")
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right"]].set_visible(False)


def chart(run):
    """None if the run has no overview."""
    from matplotlib.figure import Figure

    def chosen(**labels):
        return [case for case in run["cases"] if labels.items() <= case.items()]

    cold_shapes = [case["shape"] for case in chosen(cache="cold", order="in order")] or [""]
    panels = [
        ("Cached, shuffled", chosen(cache="cached", order="shuffled"), "shape"),
        ("Cached, in order", chosen(cache="cached", order="in order"), "shape"),
        (f"Cold disk, {cold_shapes[0]}", chosen(cache="cold", shape=cold_shapes[0]), "order"),
    ]
    if not (panels := [panel for panel in panels if panel[1]]):
        return None
    figure, bars = Figure((11, 5.6), layout="constrained"), {}
    for axes, panel in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        draw_panel(axes, *panel)
        bars |= {label: bar for bar, label in zip(*axes.get_legend_handles_labels(), strict=True)}
    names = [name for name in COLOURS if name in bars]
    figure.legend(
        map(bars.get, names), names, loc="outside lower center", ncols=len(names), frameon=False
    )
    figure.suptitle("; ".join(run["machine"]), fontsize=10)
    return figure


def write(run, folder):
    """Returns the paths."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / name for name in ("results.json", "results.md", "chart.png")]
    paths[0].write_text(json.dumps(run, indent=1))
    paths[1].write_text(tables(run))
    paths[2].unlink(missing_ok=True)
    if figure := chart(run):
        figure.savefig(paths[2], dpi=130)
    return list(filter(pathlib.Path.exists, paths))


if __name__ == "__main__":
    source = pathlib.Path(sys.argv[1])
    print(*write(json.loads(source.read_text()), source.parent), sep="\n")
