"""The results as Markdown tables and as a chart."""

from collections.abc import Iterable
from pathlib import Path

from contenders import CONTENDERS
from measures import BARE
from results import Results, rounded
from table_contenders import BY_HAND, PANDAS
from targets import TABLE_MODELS, judged

_NAMES = (*(contender.name for contender in CONTENDERS), BY_HAND, "MLflow", PANDAS, BARE)
_MODELS = {"tiny": "Tiny", "text": "MiniLM", "image": "ResNet-18"}
_LOADS = {"tiny": "Tiny", "equal": "MiniLM, equal", "mixed": "MiniLM, mixed", "resnet": "ResNet-18"}
_TABLES = {
    "Cold start, ms": {f"cold {key}": title for key, title in _MODELS.items()},
    "Memory after the first answer, MB": {f"memory {key}": title for key, title in _MODELS.items()},
    "Lambda, tiny": {"lambda-cold tiny": "Cold start, ms", "lambda-cpu tiny": "CPU of a warm event, µs"},
    "Requests a second": {f"throughput {key}": title for key, title in _LOADS.items()},
    "p99 at that load, ms": {f"p99 {key}": title for key, title in _LOADS.items()},
    "Peak memory at that load, MB": {f"peak {key}": title for key, title in _LOADS.items()},
    "Median latency of one connection, ms": {f"latency {key}": title for key, title in _LOADS.items()},
}
_TABLES |= {
    title: {f"{measure} {kind}": model for kind, model in TABLE_MODELS.items()}
    for measure, title in {
        "cpu": "Tables: CPU a request of one record, µs",
        "cold": "Tables: cold start, ms",
        "lambda-cold": "Tables: Lambda cold start, ms",
        "memory": "Tables: memory after the first answer, MB",
        "layers": "Tables: the image's own layers, unpacked, MB",
        "rows": "Tables: 10,000 rows in a request, ms",
        "file-time": "Tables: a large CSV, s",
        "file-peak": "Tables: peak memory for that CSV, MB",
    }.items()
}
_PANELS = {
    "cold tiny": "Cold start, tiny (ms)",
    "cold text": "Cold start, MiniLM (ms)",
    "memory text": "Memory, MiniLM (MB)",
    "throughput tiny": "Requests a second, tiny",
    "throughput mixed": "Requests a second, MiniLM, mixed",
    "throughput resnet": "Requests a second, ResNet-18",
}


def tables(results: Results) -> str:
    found = [_table(["Ratio", "Target", "Measured", ""], judged(results))]
    for title, columns in _TABLES.items():
        if measures := [measure for measure in columns if measure in results]:
            rows = (
                [name, *(str(results.best(each, name)) if name in results[each] else "" for each in measures)]
                for name in _NAMES
            )
            found.append(_table([title, *map(columns.get, measures)], (row for row in rows if any(row[1:]))))
    return "\n\n".join(found)


def _table(heads: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (heads, ["---"] * len(heads), *rows))


def draw_chart(results: Results, file: Path) -> None:
    from matplotlib.figure import Figure

    chart = Figure(figsize=(13, 5), layout="constrained")
    for axes, (measure, title) in zip(chart.subplots(2, 3).flat, _PANELS.items(), strict=True):
        names = [name for name in reversed(_NAMES) if name in results.get(measure, ())]
        medians = [results.best(measure, name).median for name in names]
        bars = axes.barh(names, medians, color=["#d9530b" if "Emberlet" in name else "#a8adb4" for name in names])
        axes.bar_label(bars, [rounded(value) for value in medians], padding=3)
        axes.set_title(title, loc="left", fontsize=11)
        axes.margins(x=0.2)
        axes.set_xticks([])
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    chart.savefig(file, dpi=90)
