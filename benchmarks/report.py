"""The table and the chart."""

from matplotlib.figure import Figure

from benchmarks.harness import Race, Reading
from patchmill.plots.style import PALETTE, new_figure


def as_row(row: Race | Reading) -> str:
    if isinstance(row, Race):
        peer = f"{row.fastest_peer}, {_milliseconds(row.peers[row.fastest_peer])}"
        ratios = f"**{row.ratio:.1f}×**", f"{row.required:g}×", f"{row.aim:g}×"
        row = row.name, row.work, _milliseconds(row.ours), peer, *ratios
    return f"| {' | '.join(row)} |"


def as_markdown(rows: list[Race | Reading]) -> str:
    headers = {
        Race: ("", "Work", "patchmill", "Fastest peer", "Ratio", "Required", "Aim"),
        Reading: ("Measure", "Result", "Target"),
    }
    tables = [
        [as_row(header), "|---" * len(header) + "|", *(as_row(r) for r in rows if type(r) is kind)]
        for kind, header in headers.items()
    ]
    return "\n\n".join("\n".join(table) for table in tables) + "\n"


def as_chart(rows: list[Race | Reading]) -> Figure:
    races = [row for row in rows if isinstance(row, Race)]
    figure = new_figure(10, 1 + 0.3 * len(races))
    axes, places = figure.subplots(), range(len(races))
    bars = axes.barh(places, [race.ratio for race in races], color=PALETTE[1])
    axes.bar_label(bars, fmt="%.1f×", label_type="center")
    for field, marker in (("required", "|"), ("aim", "x")):
        axes.plot([getattr(race, field) for race in races], places, f"k{marker}", label=field)
    axes.set_yticks(places, [f"{race.name}: {race.work}" for race in races], fontsize=8)
    axes.set(xscale="log", xlim=(0.5, 300), xlabel="times faster than the fastest peer")
    axes.invert_yaxis()
    axes.legend()
    return figure


def _milliseconds(seconds: float) -> str:
    return f"{1000 * seconds:.3g} ms" if seconds < 0.9995 else f"{1000 * seconds:,.0f} ms"
