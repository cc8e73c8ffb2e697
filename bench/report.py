"""Results as Markdown tables, as JSON, and as charts drawn from that JSON."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from figures import Figure
from lab import import_package

Record = dict[str, Any]

COLUMNS = ("Name", "Workload", "Unit", "Ours", "Peer", "Ratio", "Target", "Result", "Note")
OURS_COLOUR, PEER_COLOUR = "#2b6cb0", "#718096"


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.4g}"


def print_cells(*cells: str) -> None:
    print("|", " | ".join(cell.replace("|", "\\|") for cell in cells), "|", flush=True)


class Report:
    """Prints and saves each result as it comes, so an interrupted run keeps what it measured."""

    def __init__(self, path: Path, setting: Record):
        self.path = path
        self.setting = setting
        self.records: list[Record] = []
        for name, value in setting.items():
            print(f"- {name}: {value}")

    def _add(self, record: Record, *cells: str) -> None:
        if not self.records or self.records[-1]["group"] != record["group"]:
            print(f"\n## {record['group'].capitalize()}\n")
            print_cells(*COLUMNS)
            print("|---|---|---|--:|--:|--:|--:|---|---|")
        print_cells(record["name"], *cells)
        self.records.append(record)
        self.path.write_text(json.dumps({"setting": self.setting, "rows": self.records}, indent=1))

    def add_figure(self, group: str, name: str, figure: Figure) -> None:
        target = figure.target.text if figure.target else ""
        record = {"group": group, "name": name, **asdict(figure), "target": target,
                  "ratio": figure.ratio, "result": figure.verdict}
        peer = "" if figure.peer is None else f"{number(figure.peer)} ({figure.peer_name})"
        ratio = "" if figure.ratio is None else f"{figure.ratio:.2f}x"
        self._add(record, figure.label, figure.unit, number(figure.ours), peer, ratio, target,
                  figure.verdict, figure.note)

    def add_failure(self, group: str, name: str, reason: str) -> None:
        record = {"group": group, "name": name, "result": "failed", "note": reason}
        self._add(record, *[""] * 6, "failed", reason)

    def count(self, result: str) -> int:
        return sum(record["result"] == result for record in self.records)


def draw_speed(axes: Any, rows: list[Record]) -> None:
    axes.figure.set_size_inches(7, 0.9 + 0.22 * len(rows))
    bars = axes.barh([row["label"] for row in rows], [row["ratio"] for row in rows], height=0.7,
                     color=OURS_COLOUR)
    axes.bar_label(bars, fmt="%.2fx", padding=3)
    axes.axvline(1, color=PEER_COLOUR, linewidth=1, zorder=0)
    axes.margins(x=0.1, y=0.01)
    axes.invert_yaxis()
    axes.set_xlabel("Keys per second of server CPU, as a multiple of memcached's")


def draw_curve(axes: Any, rows: list[Record]) -> None:
    axes.figure.set_size_inches(6, 3.4)
    sizes = [row["megabytes"] for row in rows]
    highest = max(max(row["ours"], row["peer"]) for row in rows)
    axes.plot(sizes, [row["peer"] for row in rows], "s--", color=PEER_COLOUR,
              label="memcached")
    axes.plot(sizes, [row["ours"] for row in rows], "o-", color=OURS_COLOUR, label="quickslab")
    axes.set_xscale("log", base=2)
    axes.set_xticks(sizes, map(str, sizes))
    axes.set(xlabel="Memory (-m), MB", ylabel="Requests missed, %", ylim=(0, 1.1 * highest))
    axes.grid(alpha=0.3)
    axes.legend(frameon=False, loc="lower left")


def draw_charts(results: Path, suffix: str = ".svg") -> list[Path]:
    """Draws, beside the results, each chart that they have rows for."""
    rows = [row for row in json.loads(results.read_text())["rows"] if row["result"] != "failed"]
    speeds = [row for row in rows if row["group"] == "speed" and row["peer_name"] == "stock"
              and "CPU" in row["unit"]]
    points = [row for row in rows if row["megabytes"]]
    drawn = []
    for name, draw, data in ("speed", draw_speed, speeds), ("miss-ratio", draw_curve, points):
        if not data:
            continue
        import_package("matplotlib", "python3-matplotlib").rcParams.update({
            "font.size": 9, "svg.fonttype": "none", "svg.hashsalt": name,
            "axes.spines.top": False, "axes.spines.right": False})
        figure = import_package("matplotlib.figure", "python3-matplotlib").Figure(layout="tight")
        draw(figure.subplots(), data)
        drawn.append(results.with_name(name + suffix))
        figure.savefig(drawn[-1], metadata={"Date": None})
    return drawn
