"""Writes the tables and the chart of a run: python bench/report.py results.json [FOLDER]

It needs matplotlib, but no GPU. By default it writes beside the results.
"""

import json
import pathlib
import statistics
import sys

TARGET = 0.95  # of a job's speed with its data on the GPU, or of its limit if that is less
NOISE = 0.01  # two feeds that differ by less count as level
ROLES = {"pager": "gpu-pager", "peer": "the best peer", "device": "data on the GPU"}
COLOURS = {"pager": "#0072b2", "peer": "#e69f00"}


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


def figure_of(job, role, key="speed"):
    return statistics.median(each[key] for each in job["rounds"][role])


def medians_of(job, role):
    return {key: figure_of(job, role, key) for key in job["rounds"][role][0]}


def steps(speed):
    return f"{speed:,.0f}" if speed >= 100 else f"{speed:.1f}"


def micros(measured):
    return " / ".join(f"{measured[f'next_{k}'] * 1e6:,.0f}" for k in ("median", "mean", "longest"))


def bound_of(job):
    """Return the name and the steps per second of what a job's target is measured against."""
    bounds = {ROLES["device"]: figure_of(job, "device"), **job["limits"]}
    return min(bounds.items(), key=lambda bound: bound[1])


def verdict_of(job):
    ours, (name, bound) = figure_of(job, "pager"), bound_of(job)
    text = f"{ours / bound:.3f} of {name}"
    if job["is_tiny"]:
        return f"not judged at tiny sizes: {text}"
    if not job["peer"]:
        return f"not judged without a peer: {text}"
    peer = figure_of(job, "peer")
    text += f", {ours / peer:.3f} of the peer"
    if ours < TARGET * bound or ours < (1 - NOISE) * peer:
        return f"MISSED: {text}"
    makes_no_difference = min(ours, peer) >= (1 - 2 * NOISE) * figure_of(job, "device")
    return f"met: {text}" + "; the loader makes no difference" * makes_no_difference


def describe_round(measured):
    return (
        f"{steps(measured['speed'])} steps/s, {measured['cores']:.1f} cores, "
        f"next() median / mean / longest {micros(measured)} µs"
    )


def describe_job(job):
    lines = [verdict_of(job)]
    for role in job["rounds"]:
        medians = medians_of(job, role)
        line = f"{job['peer'] if role == 'peer' else ROLES[role]}: {describe_round(medians)}"
        if alone := job["alone"].get(role):
            line += f"; without the step {describe_round(alone)}"
        lines.append(line)
    limits = [f"{name} allows {steps(speed)} steps/s" for name, speed in job["limits"].items()]
    return "\n    ".join([*lines, "; ".join([*limits, describe_stats(job)])])


def describe_stats(job):
    stats, waited = job["stats"], figure_of(job, "pager", "wait_seconds")
    return (
        f"limit: {stats['limit']}; waited {waited * 1e3:.0f} ms in a round; "
        f"{stats['pinned_bytes'] / 2**30:.1f} GiB pinned"
    )


def job_row(job):
    def speed(role):
        speeds = [each["speed"] for each in job["rounds"].get(role, ())]
        spread = speeds and f"({steps(min(speeds))} to {steps(max(speeds))})"
        return f"{steps(statistics.median(speeds))} {spread}" if speeds else ""

    name, _ = bound_of(job)
    cores = (f"{figure_of(job, role, 'cores'):.1f}" for role in ROLES if role in job["rounds"])
    return [
        job["name"],
        *map(speed, ROLES),
        f"{name}, {steps(job['limits'][name])}" if name in job["limits"] else "",
        " / ".join(cores),
        verdict_of(job).replace("MISSED", "**missed**"),
        job["peer"] or "",
    ]


def job_tables(jobs):
    header = "Job|gpu-pager|Best peer|On the GPU|Bound by|Cores of each|Target|Which peer"
    host = [
        [
            job["name"],
            micros(medians_of(job, "pager")),
            steps(job["alone"]["pager"]["speed"]),
            describe_stats(job),
        ]
        for job in jobs
    ]
    trials = [
        [job["name"], name, steps(trial["speed"]), f"{trial['cores']:.1f}"]
        for job in jobs
        for name, trial in job["trials"].items()
    ]
    return [
        "## Whole jobs",
        "Speeds are steps per second, on 4 cores.",
        table(header.split("|"), map(job_row, jobs)),
        table(["Job", "`next`, µs: median / mean / longest", "Without the step", "Stats"], host),
        table(["Job", "Short trial of", "Steps/s", "Cores"], trials),
    ]


def tables(run):
    cases, about = run["cases"], "; ".join(run["machine"])
    parts = [
        "# Benchmark results",
        f"{about}. Speeds are the median and the range of rounds, by default in GB/s.",
    ]
    if run.get("jobs"):
        parts += job_tables(run["jobs"])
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


def draw_job(axes, place, job):
    """Draw a bar for gpu-pager and one for the peer, and a mark at any limit."""
    whole, (bound_name, bound) = figure_of(job, "device"), bound_of(job)
    for role, middle in (("pager", place - 0.19), ("peer", place + 0.19)):
        if role not in job["rounds"]:
            continue
        share = figure_of(job, role) / whole
        axes.barh(middle, share, 0.36, color=COLOURS[role], label=ROLES[role])
        text = f"{share:.0%}" + f"  {job['peer']}" * (role == "peer")
        weight = "bold" if role == "pager" else "normal"
        where = axes.get_yaxis_transform()
        axes.text(1.01, middle, text, transform=where, va="center", fontsize=9, fontweight=weight)
    if bound_name in job["limits"]:
        ends = place - 0.45, place + 0.45
        axes.plot([bound / whole] * 2, ends, color="black", label=f"what {bound_name} allows")


def chart(run):
    """None if the run has no whole jobs."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    if not (jobs := run.get("jobs")):
        return None
    figure = Figure((10, 1.5 + 0.6 * len(jobs)), layout="constrained")
    axes = figure.subplots()
    for place, job in enumerate(jobs):
        draw_job(axes, place, job)
    axes.axvline(1, color="black", linestyle=":", linewidth=1)
    names = [f"{job['name']}\n100% = {steps(figure_of(job, 'device'))} steps/s" for job in jobs]
    axes.set_yticks(range(len(jobs)), names)
    axes.set_ylim(len(jobs) - 0.45, -0.55)
    axes.set_xlim(0, 1.01 * axes.dataLim.xmax)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set_xlabel("Steps per second, of those with all data on the GPU")
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right"]].set_visible(False)
    marks = {label: mark for mark, label in zip(*axes.get_legend_handles_labels(), strict=True)}
    labels = sorted(marks, key=lambda label: label not in ROLES.values())
    options = {"loc": "outside lower center", "ncols": len(labels), "frameon": False}
    figure.legend(map(marks.get, labels), labels, **options)
    figure.suptitle(f"Whole jobs on 4 cores: {run['machine'][0]}", fontweight="bold")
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
    target = pathlib.Path(sys.argv[2]) if len(sys.argv) > 2 else source.parent
    print(*write(json.loads(source.read_text()), target), sep="\n")
