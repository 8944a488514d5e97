"""The results as Markdown and as a chart."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from contenders import CONTENDERS
from formats import FORMATS, JSON_ROWS
from images import ON_LAMBDA
from results import Results, rounded
from starts import BARE
from table_contenders import BY_HAND, PANDAS
from targets import TABLE_MODELS, TARGETS, Ratio, Target

_SERVERS = [contender.name for contender in CONTENDERS]
_NAMES = (_SERVERS[0], ON_LAMBDA, *_SERVERS[1:], BY_HAND, "MLflow", PANDAS, BARE, JSON_ROWS, *FORMATS)
_MODELS = {"tiny": "Tiny", "text": "MiniLM", "image": "ResNet-18"}
_LOADS = {"tiny": "Tiny", "equal": "MiniLM, equal", "mixed": "MiniLM, mixed", "rerank": "Reranking"}
_LOADS |= {"resnet": "ResNet-18", "photos": "12 megapixels"}


def _columns(measure: str, titles: dict[str, str], suffix: str = "") -> dict[str, str]:
    return {f"{measure} {key}{suffix}": title for key, title in titles.items()}


_TABLES = {
    "Cold start, ms": _columns("cold", _MODELS),
    "Memory after the first answer, MB": _columns("memory", _MODELS),
    "Read from the image before the first answer": {
        f"read-{measure} {kind}": f"{_MODELS[kind]}, {unit}"
        for kind in ("tiny", "text")
        for measure, unit in {"megabytes": "MB", "files": "files", "blocks": "blocks"}.items()
    },
    "Lambda": {
        f"lambda-{measure} {kind}": f"{_MODELS[kind]}: {title}"
        for kind in ("tiny", "text")
        for measure, title in {"cold": "cold start, ms", "cpu": "CPU of a warm event, µs"}.items()
    },
    "Requests a second": _columns("throughput", _LOADS),
    "CPU a request at that load, µs": _columns("cpu", _LOADS),
    "p99 at that load, ms": _columns("p99", {key: _LOADS[key] for key in ("tiny", "equal", "mixed")}),
    "Memory after that load, MB": _columns("held", _LOADS),
    "Median latency of one connection, ms": _columns("latency", _LOADS, "-alone"),
    "10,000 rows": {"format narrow": "CPU, ms"},
    "Tables: CPU a request of one record, µs": _columns("cpu", TABLE_MODELS),
    "Tables: cold start, ms": _columns("cold", TABLE_MODELS),
    "Tables: Lambda cold start, ms": _columns("lambda-cold", TABLE_MODELS),
    "Tables: memory after the first answer, MB": _columns("memory", TABLE_MODELS),
    "Tables: the image's own layers, unpacked, MB": _columns("layers", TABLE_MODELS),
    "Tables: 10,000 rows in a request, ms": _columns("latency", TABLE_MODELS, "-rows"),
    "Tables: a large CSV, s": _columns("file-time", TABLE_MODELS),
    "Tables: peak memory for that CSV, MB": _columns("file-peak", TABLE_MODELS),
}
_PANELS = {
    "cold tiny": "Cold start, tiny (ms)",
    "cold text": "Cold start, MiniLM (ms)",
    "memory text": "Memory, MiniLM (MB)",
    "throughput tiny": "Requests a second, tiny",
    "throughput mixed": "Requests a second, MiniLM, mixed",
    "throughput rerank": "Requests a second, reranking",
    "throughput resnet": "Requests a second, ResNet-18",
    "throughput photos": "Requests a second, 12 megapixels",
    "cpu forest": "CPU for one record, forest (µs)",
}


def markdown(results: Results) -> str:
    judged = {
        group: [(target, ratio) for target in targets if (ratio := target.ratio(results))]
        for group, targets in TARGETS.items()
    }
    sections = {
        "Failures": _failures(results),
        "Headline": _headline(results, judged),
        "Targets": _targets(judged),
        "Figures": _figures(results),
    }
    blocks = {title: [*filter(None, found)] for title, found in sections.items()}
    return "\n\n".join("\n\n".join([f"## {title}", *found]) for title, found in blocks.items() if found) + "\n"


def _failures(results: Results) -> Iterator[str]:
    """A ratio against the best peer flatters Emberlet if that peer is here."""
    yield "\n".join(
        f"- {part}, {what}: {' '.join(error.split())[-300:]}"
        for part, errors in results.failures.items()
        for what, error in errors.items()
    )


def _headline(results: Results, judged: dict[str, list[tuple[Target, Ratio]]]) -> Iterator[str]:
    def row(target: Target, ratio: Ratio) -> list[str]:
        ours, theirs = (rounded(results.best(target.measure, who).median) for who in (target.ours, ratio.against))
        verdict = f"{_wanted(target)}: {target.verdict(ratio)}"
        return [target.headline, ours, f"{theirs} ({ratio.against})", rounded(ratio.value), verdict]

    groups = sorted(judged, key=lambda group: group != "Table models")
    rows = [row(target, ratio) for group in groups for target, ratio in judged[group] if target.headline]
    yield _table(["", "Emberlet", "Peer", "Times better", "Target"], rows)


def _targets(judged: dict[str, list[tuple[Target, Ratio]]]) -> Iterator[str]:
    verdicts = Counter(target.verdict(ratio) for pairs in judged.values() for target, ratio in pairs)
    unmeasured = sum(len(TARGETS[group]) - len(pairs) for group, pairs in judged.items())
    counts = f"Met: {verdicts['met']}. Missed: {verdicts['**missed**']}. "
    counts += f"The interval spans the target: {verdicts['interval spans it']}."
    yield counts + f" Not measured: {unmeasured}." * bool(unmeasured)
    for group, pairs in judged.items():
        rows = (
            [
                target.title + f" ({ratio.against})" * (len(target.others) > 1),
                _wanted(target),
                rounded(ratio.value),
                " to ".join(map(rounded, ratio.interval)) if ratio.interval else "one turn",
                target.verdict(ratio),
            ]
            for target, ratio in pairs
        )
        yield _table([group, "Target", "Measured", "90% interval", ""], rows)


def _wanted(target: Target) -> str:
    return f"≥ {target.at_least:g}" if target.at_least else f"≤ {target.at_most:g}" if target.at_most else "none"


def _figures(results: Results) -> Iterator[str]:
    def table(title: str, columns: dict[str, str], cell: Callable[[str, str], str], names: Iterable[str]) -> str:
        measures = [measure for measure in columns if measure in results.measures]
        rows = ([name, *(cell(each, name) if results.has(each, name) else "" for each in measures)] for name in names)
        return _table([title, *map(columns.get, measures)], (row for row in rows if any(row[1:])))

    def largest(measure: str, name: str) -> str:
        return f"{max(max(values.values()) for values in results.measures[measure][name].values()):.2g}"

    yield "Each is a median, with half the range of its turns."
    for title, columns in _TABLES.items():
        yield table(title, columns, lambda measure, name: str(results.best(measure, name)), _NAMES)
    ours = [name for name in _SERVERS if "Emberlet" in name]
    yield table("Largest error in any answer", _columns("error", _LOADS), largest, ours)


def _table(heads: list[str], rows: Iterable[list[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (heads, ["---"] * len(heads), *rows)]
    return "\n".join(lines) if lines[2:] else ""


def draw_chart(results: Results, file: Path) -> None:
    from matplotlib.figure import Figure

    chart = Figure(figsize=(14, 8), layout="constrained")
    for axes, (measure, title) in zip(chart.subplots(3, 3).flat, _PANELS.items(), strict=True):
        names = [name for name in reversed(_NAMES) if results.has(measure, name)]
        medians = [results.best(measure, name).median for name in names]
        bars = axes.barh(names, medians, color=["#d9530b" if "Emberlet" in name else "#a8adb4" for name in names])
        axes.bar_label(bars, [rounded(value) for value in medians], padding=3)
        axes.set_title(title, loc="left", fontsize=11)
        axes.margins(x=0.2)
        axes.set_xticks([])
        axes.spines[["top", "right", "bottom"]].set_visible(False)
        axes.set_visible(bool(names))
    chart.savefig(file, dpi=90)
