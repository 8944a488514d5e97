"""Turns trees, with the column steps before them, into a graph that sends every input down the library's branch."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from emberlet.engines.tables.compiled import INPUT
from emberlet_packager.engines.tables.ensembles import LEAF, Ensemble, Tree
from emberlet_packager.engines.tables.features import LARGEST, Features
from emberlet_packager.engines.tables.graph import ML_DOMAIN, Graph

_AT_MOST, _AMONG = 0, 6  # TreeEnsemble's modes
_MOST_RANKS = 1 << 20
_NODES_A_GROUP = 24_000  # which stay in the processor's cache while the rows pass


class Nodes:
    """The nodes of several trees, in one set of arrays."""

    def __init__(self, trees: Sequence[Tree]) -> None:
        trees = list(map(_with_a_split, trees))
        sizes = [len(tree.left) for tree in trees]
        self.roots = np.cumsum([0, *sizes[:-1]])
        self.left, self.right, self.feature, self.threshold, self.missing_left, self.value = (
            np.concatenate([tree[field] for tree in trees]) for field in range(6)
        )
        self.is_split = self.left != LEAF
        self.left, self.right = (side + np.repeat(self.roots, sizes) for side in (self.left, self.right))
        self.more_inputs: list[str] = []  # matrices whose columns follow those of the graph's input
        self.tree = np.repeat(np.arange(len(trees)), sizes)
        self.target = np.array([tree.target for tree in trees])[self.tree]
        self.categories = {
            root + node: members
            for root, tree in zip(self.roots.tolist(), trees, strict=True)
            for node, members in tree.categories.items()
        }

    def groups(self) -> list[range]:
        """Of trees. Onnxruntime takes the rows through all the trees of an operator, a few rows at a time."""
        starts = np.unique(self.roots // _NODES_A_GROUP, return_index=True)[1].tolist()
        return list(map(range, starts, [*starts[1:], len(self.roots)]))

    def add_to(self, graph: Graph, inputs: str, targets: int, dtype: Any, trees: range | None = None) -> str:
        roots = self.roots[trees.start : trees.stop] if trees else self.roots
        own = np.arange(roots[0], np.searchsorted(self.tree, trees.stop) if trees else len(self.tree))
        splits, leaves = own[self.is_split[own]], own[~self.is_split[own]]
        as_split, as_leaf = np.empty((2, len(self.left)), int)
        as_split[splits], as_leaf[leaves] = np.arange(len(splits)), np.arange(len(leaves))
        attributes: dict[str, Any] = {}
        for name, children in (("true", self.left), ("false", self.right)):
            child = children[splits]
            attributes[f"nodes_{name}leafs"] = (~self.is_split[child]).astype(int).tolist()
            attributes[f"nodes_{name}nodeids"] = np.where(
                self.is_split[child], as_split[child], as_leaf[child]
            ).tolist()
        if with_sets := [node for node in splits.tolist() if node in self.categories]:
            members = chain.from_iterable((*sorted(self.categories[node]), np.nan) for node in with_sets)
            attributes["membership_values"] = np.fromiter(members, dtype)
        return graph.add(
            "TreeEnsemble",
            inputs,
            domain=ML_DOMAIN,
            n_targets=targets,
            tree_roots=as_split[roots].tolist(),
            nodes_featureids=self.feature[splits].tolist(),
            nodes_modes=np.where(np.isin(splits, with_sets), _AMONG, _AT_MOST).astype(np.uint8),
            nodes_splits=self.threshold[splits].astype(dtype),
            nodes_missing_value_tracks_true=self.missing_left[splits].astype(int).tolist(),
            leaf_targetids=self.target[leaves].tolist(),
            leaf_weights=self.value[leaves].astype(dtype),
            **attributes,
        )


def _with_a_split(tree: Tree) -> Tree:
    """The operator has no tree that is only a leaf, and some releases of onnxruntime misread a leaf that is shared."""
    if tree.left[0] != LEAF:
        return tree
    children = np.array([[1, LEAF, LEAF], [2, LEAF, LEAF]])
    return Tree(*children, np.zeros(3, int), np.zeros(3), np.zeros(3, bool), tree.value[[0, 0, 0]], tree.target)  # type: ignore[call-arg]


def convert(graph: Graph, features: Features, ensemble: Ensemble) -> dict[int, np.ndarray]:
    """Returns, for the slot of each number, the last inputs before those that take another branch."""
    nodes = Nodes(ensemble.trees)
    splits = np.flatnonzero(nodes.is_split)
    is_number = (features.source[nodes.feature[splits]] >= 0) & ~features.is_coded(nodes.feature[splits])
    missing = _missing_numbers(features, ensemble)
    _split_on_codes(nodes, splits[~is_number], features, missing)
    coded = [node for node in splits[~is_number].tolist() if node in nodes.categories]
    numeric = splits[is_number]
    if ensemble.sums_in != np.float64 or missing.size or any(node in nodes.categories for node in numeric.tolist()):
        slots, edges = _split_on_bins(graph, nodes, numeric, features, ensemble, missing)
    else:
        slots, edges = _split_on_inputs(nodes, numeric, features)
    _split_on_ranks(graph, nodes, coded, features, ensemble.sums_in)
    inputs = graph.add("Concat", graph.cast(INPUT, ensemble.sums_in), *nodes.more_inputs, axis=1)

    if len(nodes.left) > 2 * _NODES_A_GROUP:  # then it is the trees that must stay there, for as many rows as can be
        graph.block_cells *= 8
    if nodes.value.ndim > 1:
        scores = _sum_of_rows(graph, nodes, inputs)
    elif ensemble.sums_in == np.float64:
        scores = graph.add(
            "Sum", *(nodes.add_to(graph, inputs, ensemble.targets, np.float64, each) for each in nodes.groups())
        )
    else:  # in float32 the order of the sum shows
        scores = graph.cast(nodes.add_to(graph, inputs, ensemble.targets, ensemble.sums_in), np.float64)
    if ensemble.divisor > 1:
        scores = graph.add("Div", scores, np.float64(ensemble.divisor))
    graph.finish(scores, ensemble.targets, ensemble.head)
    is_edge = np.isfinite(edges)
    return {int(slot): np.unique(edges[is_edge & (slots == slot)]) for slot in np.unique(slots)}


def _missing_numbers(features: Features, ensemble: Ensemble) -> np.ndarray:
    """A row for each way in which a number can be a gap, with that number or NaN for every feature."""
    ways = [np.zeros(features.count)] if ensemble.skips_sparse_zeros and features.is_sparse else []
    if missing := ensemble.missing:
        ways.append(np.array([missing.get(place, missing.get(None, np.nan)) for place in range(features.count)]))
    return np.reshape(ways, (len(ways), features.count))


def _seen(values: np.ndarray, missing: np.ndarray) -> np.ndarray:
    return np.where((values[:, np.newaxis] == missing).any(axis=1), np.nan, values)


def _split_on_codes(nodes: Nodes, splits: np.ndarray, features: Features, missing: np.ndarray) -> None:
    """A split on any feature of a category becomes one on the set of its codes that go left."""
    known: dict[tuple[Any, ...], tuple[frozenset[int], bool]] = {}
    for node in splits.tolist():
        feature, members = int(nodes.feature[node]), nodes.categories.pop(node, None)
        slot = features.source[feature]
        if (key := (feature, nodes.threshold[node], nodes.missing_left[node], members)) not in known:
            values = _seen(features.table(feature) if slot >= 0 else features.base[[feature]], missing[:, feature])
            is_left = values <= nodes.threshold[node] if members is None else np.isin(np.trunc(values), list(members))
            is_left = np.where(np.isnan(values), nodes.missing_left[node], is_left)
            is_swapped = is_left.mean() > 0.5
            known[key] = frozenset(np.flatnonzero(is_left != is_swapped).tolist()), bool(is_swapped)
        codes, is_swapped = known[key]
        if is_swapped:
            nodes.left[node], nodes.right[node] = nodes.right[node], nodes.left[node]
        nodes.feature[node], nodes.threshold[node], nodes.missing_left[node] = max(slot, 0), np.nan, False
        if codes:  # otherwise nothing is at most NaN
            nodes.categories[node] = codes


def _split_on_inputs(nodes: Nodes, splits: np.ndarray, features: Features) -> tuple[np.ndarray, np.ndarray]:
    """Each threshold becomes the input at which its feature crosses it."""
    feature, threshold = nodes.feature[splits], nodes.threshold[splits]
    pairs, inverse = _distinct(feature, threshold)
    edges = features.largest_at_most(*pairs)
    gap = features.at_gaps()[feature]
    nodes.missing_left[splits] = np.where(np.isnan(gap), nodes.missing_left[splits], gap <= threshold)
    nodes.feature[splits], nodes.threshold[splits] = features.source[feature], edges[inverse]
    return features.source[pairs[0]], edges


def _split_on_bins(
    graph: Graph, nodes: Nodes, splits: np.ndarray, features: Features, ensemble: Ensemble, missing: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Leaves the splits as they are, and puts a search before them that gives each feature a value from its bin.

    So inputs are compared in float64 though the trees are float32, and a number can be a gap or a category.
    """
    used = np.unique(nodes.feature[splits])
    limits = [(nodes.feature[node], nodes.threshold[node]) for node in splits.tolist() if node not in nodes.categories]
    highest: dict[int, int] = {}  # category, by feature
    for node in nodes.categories.keys() & set(splits.tolist()):
        highest[nodes.feature[node]] = max(highest.get(nodes.feature[node], 0), *nodes.categories[node], 0)
    for feature, most in highest.items():
        limits += [(feature, np.nextafter(start, -np.inf)) for start in (ensemble.lowest_category, *range(1, most + 2))]
    for feature in used:
        markers = missing[:, feature][~np.isnan(missing[:, feature])]
        limits += [(feature, limit) for limit in (*markers, *np.nextafter(markers, -np.inf))]
    (owners, thresholds), _ = _distinct(*np.reshape(limits, (-1, 2)).T)
    edges = features.largest_at_most(owners, thresholds)

    # A bin's value is that at its last input.
    bins = [np.unique(edges[(owners == feature) & np.isfinite(edges)]) for feature in used]
    tops = np.minimum(features.ranges()[1][features.source[used]], LARGEST)
    lasts = np.concatenate([np.append(*pair) for pair in zip(bins, tops, strict=True)] or [np.empty(0)])
    sizes = [len(own) + 1 for own in bins]
    values = np.split(features.at(np.repeat(used, sizes))(lasts), np.cumsum(sizes)[:-1])
    searches, gaps = [], features.at_gaps()
    for target, (feature, own, value) in enumerate(zip(used, bins, values, strict=False)):
        value = _seen(np.append(value, gaps[feature]), missing[:, feature])
        if feature in highest:
            value = np.where(value < ensemble.lowest_category, -1, np.trunc(np.minimum(value, highest[feature] + 1)))
        searches.append(_search(features.source[feature], own, value, target))

    if searches:
        nodes.more_inputs.append(
            graph.cast(Nodes(searches).add_to(graph, INPUT, len(used), np.float64), ensemble.sums_in)
        )
    nodes.feature[splits] = graph.widest + np.searchsorted(used, nodes.feature[splits])
    graph.widest += len(used)
    return features.source[owners], edges


def _split_on_ranks(graph: Graph, nodes: Nodes, splits: list[int], features: Features, dtype: Any) -> None:
    """Onnxruntime's trees take nearly twice as long if any node tests a set, so sets become columns to compare.

    Sets that hold one another share a column: a code's rank there is that of the first set that has it.
    """
    by_slot: dict[int, dict[frozenset[int], list[int]]] = {}
    for node in splits:
        by_slot.setdefault(int(nodes.feature[node]), {}).setdefault(nodes.categories[node], []).append(node)
    codes = {slot: frozenset(range(len(features.slots[slot].categories or ()) + 2)) for slot in by_slot}
    if sum(len(codes[slot]) * len(sets) for slot, sets in by_slot.items()) > _MOST_RANKS:
        return
    for slot, sets in by_slot.items():
        chains: list[list[frozenset[int]]] = []
        for members in sorted(sets, key=len):
            others = codes[slot] - members
            is_swapped = not _place_in(chains, members) and bool(_place_in(chains, others))
            side = others if is_swapped else members
            if not (found := _place_in(chains, side)):
                found = len(chains), 0
                chains.append([])
            chains[found[0]].insert(found[1], side)
            for node in sets[members]:
                nodes.feature[node], nodes.categories[node] = found[0], side
                if is_swapped:
                    nodes.left[node], nodes.right[node] = nodes.right[node], nodes.left[node]
        ranks = np.full((len(codes[slot]), len(chains)), len(sets), dtype)
        for column, sides in enumerate(chains):
            for rank, side in reversed(list(enumerate(sides))):
                ranks[list(side), column] = rank
        for node in chain.from_iterable(sets.values()):
            nodes.threshold[node] = chains[nodes.feature[node]].index(nodes.categories.pop(node))
            nodes.feature[node] += graph.widest
        code = graph.cast(graph.add("Gather", INPUT, np.int64(slot), axis=1), np.int64)
        nodes.more_inputs.append(graph.add("Gather", ranks, code))
        graph.widest += len(chains)


def _place_in(chains: list[list[frozenset[int]]], members: frozenset[int]) -> tuple[int, int] | None:
    """The first chain in which it lies between two sets, and where."""
    for number, sets in enumerate(chains):
        place = bisect_left(sets, len(members), key=len)
        if (place == 0 or sets[place - 1] <= members) and (place == len(sets) or members <= sets[place]):
            return number, place
    return None


def _search(slot: int, edges: np.ndarray, values: np.ndarray, target: int) -> Tree:
    """A balanced tree. `values` has one for each bin, and then the gap's."""
    nodes: list[Any] = [None]

    def add(first: int, last: int) -> int:
        nodes.append((LEAF, LEAF, slot, 0, False, values[first]))
        place, middle = len(nodes) - 1, (first + last) // 2
        if first < last:
            nodes[place] = add(first, middle), add(middle + 1, last), slot, edges[middle], False, 0
        return place

    nodes[0] = add(0, len(edges)), add(-1, -1), slot, np.inf, False, 0  # only NaN is not at most infinity
    return Tree(*map(np.array, zip(*nodes, strict=True)), target)  # type: ignore[call-arg, arg-type]


def _sum_of_rows(graph: Graph, nodes: Nodes, inputs: str) -> str:
    """For leaves that hold a value for every target, where the operator's hold one: it finds their rows."""
    rows, places = np.unique(nodes.value[~nodes.is_split], axis=0, return_inverse=True)
    groups = nodes.groups()
    nodes.value, nodes.target = (
        np.zeros(len(nodes.left)),
        np.concatenate([range(len(each)) for each in groups])[nodes.tree],
    )
    nodes.value[~nodes.is_split] = places.ravel()
    parts = [nodes.add_to(graph, inputs, len(each), np.float64, each) for each in groups]
    found = graph.cast(graph.add("Concat", *parts, axis=1), np.int32)
    graph.widest = max(graph.widest, len(nodes.roots) * rows.shape[1])
    # Along the first axis it adds in order, as the library does, so that near ties fall the same way.
    return graph.add("ReduceSum", graph.add("Gather", rows, graph.add("Transpose", found)), np.array([0]), keepdims=0)


def _distinct(features: np.ndarray, thresholds: np.ndarray) -> tuple[tuple[np.ndarray, np.ndarray], np.ndarray]:
    pairs = np.empty(len(features), complex)  # which sort far more quickly than rows do
    pairs.real, pairs.imag = features, thresholds
    found, inverse = np.unique(pairs, return_inverse=True)
    return (found.real.astype(int), found.imag), inverse
