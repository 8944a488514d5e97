"""Reads each library's trees into one form."""

import json
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from emberlet.engines.tables.boosters import library_of
from emberlet_packager.engines.tables.graph import Head, Link
from emberlet_packager.engines.tables.steps import is_from_sklearn, name_of
from emberlet_packager.hooks import CannotCompile

LEAF = -1

_SKLEARN_LINKS: dict[str, Link] = {"LogLink": "exp", "LogitLink": "sigmoid", "MultinomialLogit": "softmax"}
_XGBOOST_LINKS: dict[str, Link] = {
    **dict.fromkeys(("binary:logistic", "reg:logistic"), "sigmoid"),
    **dict.fromkeys(("multi:softprob", "multi:softmax"), "softmax"),
    **dict.fromkeys(("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft"), "exp"),
}
_LIGHTGBM_LINKS: dict[str, Link] = {
    **dict.fromkeys(("binary", "multiclassova", "cross_entropy"), "sigmoid"),
    **dict.fromkeys(("poisson", "gamma", "tweedie"), "exp"),
    "multiclass": "softmax",
}
_CATBOOST_LINKS: dict[str, Link] = {
    **dict.fromkeys(("Logloss", "CrossEntropy", "Focal"), "sigmoid"),
    **dict.fromkeys(("Poisson", "Tweedie"), "exp"),
    "MultiClass": "softmax",
}
_LIGHTGBM_ZERO = float(np.float32(1e-35))


class Tree(NamedTuple):
    """Arrays by node, the root first. A row goes left if its feature is at most the threshold."""

    left: np.ndarray  # LEAF for a leaf
    right: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    missing_left: np.ndarray
    value: np.ndarray  # of a leaf: a number, or a row with one for every target
    target: int = 0
    categories: Mapping[int, frozenset[int]] = {}  # for the nodes that send these left instead

    @classmethod
    def constant(cls, value: float, target: int) -> "Tree":
        none = np.array([LEAF])
        return cls(none, none, np.zeros(1, int), np.zeros(1), np.zeros(1, bool), np.array([value], float), target)


class Ensemble(NamedTuple):
    trees: list[Tree]  # in the order in which the library adds them
    targets: int
    head: Head
    rounded: Callable[[np.ndarray], np.ndarray]  # what the trees see of a float64
    divisor: int = 1
    sums_in: Any = np.float64
    takes_infinity: bool = True
    prepare: Callable[[Any], Any] = lambda table: table  # a step of its own
    missing: Mapping[int | None, float] = {}  # a number that is a gap to it, in one feature or in all
    skips_sparse_zeros: bool = False  # so they are gaps too
    lowest_category: float = 0  # numbers from here up are cut to whole ones; those below are no category


def read_ensemble(model: Any) -> Ensemble | None:
    """None for a model that has no trees."""
    if library := library_of(model):
        readers = {"xgboost": _xgboost, "lightgbm": _lightgbm, "catboost": _catboost}
        return readers[library.__name__.rpartition(".")[2]](library.booster_of(model))
    name = type(model).__name__.removesuffix("Classifier").removesuffix("Regressor") if is_from_sklearn(model) else ""
    if name in ("DecisionTree", "ExtraTree", "RandomForest", "ExtraTrees"):
        return _forest(model)
    if name == "GradientBoosting":
        return _gradient_boosting(model)
    return _histogram_boosting(model) if name == "HistGradientBoosting" else None


def sklearn_link(loss: Any) -> Link:
    return _SKLEARN_LINKS.get(type(loss.link).__name__, "identity")


def _as_float32(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float32).astype(float)


def _sklearn_tree(tree: Any, value: np.ndarray, target: int = 0) -> Tree:
    missing_left = getattr(tree, "missing_go_to_left", np.zeros(tree.node_count)).astype(bool)
    return Tree(tree.children_left, tree.children_right, tree.feature, tree.threshold, missing_left, value, target)


def _forest(model: Any) -> Ensemble:
    is_classifier = hasattr(model, "classes_")
    if is_classifier and (model.n_outputs_ > 1 or model.n_classes_ < 2):
        raise CannotCompile(f"{name_of(model)} has {'several targets' if model.n_outputs_ > 1 else 'one class'}")
    trees = []
    for tree in (member.tree_ for member in getattr(model, "estimators_", [model])):
        value = tree.value.reshape(tree.node_count, -1)
        if is_classifier and not np.allclose(totals := value.sum(axis=1, keepdims=True), 1):  # counts, before 1.4
            value = value / np.where(totals, totals, 1)
        trees.append(_sklearn_tree(tree, value if value.shape[1] > 1 else value[:, 0]))
    return Ensemble(
        trees, value.shape[1], Head("identity", is_classifier), _as_float32, len(trees), takes_infinity=False
    )


def _gradient_boosting(model: Any) -> Ensemble:
    if model.init not in (None, "zero"):
        raise CannotCompile(f"{name_of(model)} starts from a {name_of(model.init)}")
    start = model._raw_predict_init(np.zeros((1, model.n_features_in_), np.float32))[0]
    trees = [Tree.constant(value, target) for target, value in enumerate(start)]
    for stage in model.estimators_:
        for target, member in enumerate(stage):
            trees.append(_sklearn_tree(member.tree_, model.learning_rate * member.tree_.value[:, 0, 0], target))
    head = Head()
    if hasattr(model, "classes_"):
        is_binary = len(start) == 1
        head = Head("sigmoid" if is_binary else "softmax", True, 1 + (model.loss == "exponential"), None, is_binary)
    return Ensemble(trees, len(start), head, _as_float32, takes_infinity=False)


def _histogram_boosting(model: Any) -> Ensemble:
    start = np.ravel(model._baseline_prediction)
    trees = [Tree.constant(value, target) for target, value in enumerate(start)]
    for stage in model._predictors:
        for target, predictor in enumerate(stage):
            nodes = predictor.nodes
            left, right = (np.where(nodes["is_leaf"], LEAF, nodes[side].astype(int)) for side in ("left", "right"))
            splits = nodes["feature_idx"], nodes["num_threshold"], nodes["missing_go_to_left"].astype(bool)
            sets = {
                node: _bits(predictor.raw_left_cat_bitsets[nodes["bitset_idx"][node]])
                for node in np.flatnonzero(nodes["is_categorical"] & ~nodes["is_leaf"].astype(bool)).tolist()
            }
            trees.append(Tree(left, right, *splits, nodes["value"], target, sets))
    ensemble = Ensemble(trees, len(start), Head(sklearn_link(model._loss), hasattr(model, "classes_")), np.asarray)
    encoder = getattr(model, "_preprocessor", None)
    return ensemble if encoder is None else ensemble._replace(prepare=encoder.transform)


def _bits(words: Any) -> frozenset[int]:
    bits = np.unpackbits(np.asarray(words, "<u4").view(np.uint8), bitorder="little")
    return frozenset(np.flatnonzero(bits).tolist())


def _xgboost(booster: Any) -> Ensemble:
    if booster.kind == "gblinear" or booster.objective in ("binary:hinge", "binary:logitraw"):
        raise CannotCompile(f"XGBoost's {'gblinear' if booster.kind == 'gblinear' else booster.objective} has no graph")
    model = booster.model[: booster.rounds] if booster.rounds else booster.model
    learner = json.loads(model.save_raw("json"))["learner"]
    saved, sizes = learner["gradient_booster"], learner["learner_model_param"]
    forest = saved.get("gbtree", saved)["model"]
    targets = max(int(sizes["num_class"]), int(sizes.get("num_target", 1)), 1)
    link = _XGBOOST_LINKS.get(booster.objective, "identity")
    start = np.resize(np.array(sizes["base_score"].strip("[]").split(","), np.float32), targets)
    start = -np.log(1 / start - 1) if link == "sigmoid" else np.log(start) if link == "exp" else start
    trees = [Tree.constant(value, target) for target, value in enumerate(start.tolist())]
    weights = saved.get("weight_drop") or forest.get("weight_drop") or [1] * len(forest["trees"])
    for tree, target, weight in zip(forest["trees"], forest["tree_info"], weights, strict=False):
        if int(tree["tree_param"]["size_leaf_vector"]) > 1:
            raise CannotCompile("XGBoost's multi_output_tree has no graph")
        left, right = np.array(tree["left_children"]), np.array(tree["right_children"])
        missing_left = np.array(tree["default_left"], bool)
        split = np.array(tree["split_conditions"], np.float32)  # or a leaf's value
        spans = zip(*(tree[f"categories_{key}"] for key in ("nodes", "segments", "sizes")), strict=True)
        sets = {node: frozenset(tree["categories"][first : first + size]) for node, first, size in spans}
        nodes = [node for node in sets if left[node] != LEAF]
        left[nodes], right[nodes], missing_left[nodes] = (
            right[nodes],
            left[nodes],
            ~missing_left[nodes],
        )  # they go right
        below = np.nextafter(split, np.float32(-np.inf)).astype(float)
        value = (split * np.float32(weight)).astype(float)
        sets = {node: sets[node] for node in nodes}
        trees.append(Tree(left, right, np.array(tree["split_indices"]), below, missing_left, value, target, sets))
    head = Head(link, booster.classes_ is not None, rounds_to=np.float32)
    missing: dict[int | None, float] = {} if np.isnan(booster.missing) else {None: float(np.float32(booster.missing))}
    return Ensemble(trees, targets, head, _as_float32, sums_in=np.float32, missing=missing, skips_sparse_zeros=True)


def _lightgbm(booster: Any) -> Ensemble:
    header, *parts = booster.model.model_to_string().partition("\nend of trees")[0].split("\nTree=")
    targets, trees = booster.model.num_model_per_iteration(), []
    missing: dict[int | None, float] = {}
    for number, part in enumerate(parts):
        fields = {key: text.split() for key, _, text in (line.partition("=") for line in part.splitlines())}
        if fields.get("is_linear") == ["1"]:
            raise CannotCompile("LightGBM's linear_tree has no graph")
        leaves, kind = np.array(fields["leaf_value"], float), np.array(fields["decision_type"], int)
        feature, threshold = np.array(fields["split_feature"], int), np.array(fields["threshold"], float)
        # Its leaves come after its splits here. It numbers them from -1 down.
        left, right = (np.array(fields[f"{side}_child"], int) for side in ("left", "right"))
        left, right = (np.append(np.where(n < 0, len(n) + ~n, n), [LEAF] * len(leaves)) for n in (left, right))
        # The bits say: categorical; a gap goes left; and what a gap is: 0 for none, which reads NaN as 0, 1 for zero.
        is_categorical, gap_is = kind & 1 == 1, kind >> 2 & 3
        missing_left = np.where(gap_is == 0, threshold >= 0, kind & 2 == 2) & ~is_categorical
        missing |= dict.fromkeys(feature[(gap_is == 1) & ~is_categorical].tolist(), 0.0)
        bounds, words = (np.array(fields.get(key, ()), np.int64) for key in ("cat_boundaries", "cat_threshold"))
        sets = {
            node: _bits(words[bounds[int(threshold[node])] : bounds[int(threshold[node]) + 1]])
            for node in np.flatnonzero(is_categorical).tolist()
        }
        splits = (np.pad(each, (0, len(leaves))) for each in (feature, threshold, missing_left))
        trees.append(Tree(left, right, *splits, np.pad(leaves, (len(kind), 0)), number % targets, sets))  # type: ignore[call-arg, arg-type]
    name, *options = booster.objective
    if "sqrt" in options or name == "cross_entropy_lambda":
        raise CannotCompile(f"LightGBM's objective {' '.join(booster.objective)} has no graph")
    factor = next((float(option.partition(":")[2]) for option in options if option.startswith("sigmoid:")), 1)
    return Ensemble(
        trees,
        targets,
        Head(_LIGHTGBM_LINKS.get(name, "identity"), booster.classes_ is not None, factor, np.float64),
        lambda values: np.where(abs(values) <= _LIGHTGBM_ZERO, 0, values),
        len(trees) // targets if "\naverage_output" in header else 1,
        missing=missing,
        lowest_category=np.nextafter(-1, 0),
    )


def _catboost(booster: Any) -> Ensemble:
    model = booster.model
    if model.get_cat_feature_indices() or model.get_text_feature_indices():
        raise CannotCompile("CatBoost's statistics of categories and text have no graph")
    if booster.loss == "RMSEWithUncertainty" or (booster.classes_ is not None and booster.loss not in _CATBOOST_LINKS):
        raise CannotCompile(f"CatBoost's {booster.loss} has no graph")
    with tempfile.TemporaryDirectory() as folder:
        model.save_model(str(file := Path(folder, "model.json")), format="json")
        saved = json.loads(file.read_bytes())
    if "oblivious_trees" not in saved:
        raise CannotCompile("CatBoost's trees have a graph only where they are symmetric")
    scale, start = saved["scale_and_bias"]
    trees = [Tree.constant(value, target) for target, value in enumerate(start)]
    for tree in saved["oblivious_trees"]:
        trees += _oblivious(tree, saved["features_info"]["float_features"], scale, len(start))
    head = Head(_CATBOOST_LINKS.get(booster.loss, "identity"), booster.classes_ is not None)
    return Ensemble(trees, len(start), head, _as_float32)


def _oblivious(tree: dict[str, Any], features: list[dict[str, Any]], scale: float, targets: int) -> Iterator[Tree]:
    """Every node of a level has the same split, and the last split gives the highest bit of a leaf's number."""
    splits = (tree["splits"] or [])[::-1]
    count = 2 ** len(splits) - 1
    levels = [splits[(node + 1).bit_length() - 1] for node in range(count)]
    about = [features[split["float_feature_index"]] for split in levels]
    left = np.append(2 * np.arange(count) + 1, [LEAF] * (count + 1))
    feature, threshold, missing_left = (
        np.pad(np.array(values, dtype), (0, count + 1))
        for values, dtype in (
            ([each["flat_feature_index"] for each in about], int),
            ([split["border"] for split in levels], np.float32),
            ([each["nan_value_treatment"] != "AsTrue" for each in about], bool),
        )
    )
    for target, leaves in enumerate(np.reshape(tree["leaf_values"], (-1, targets)).T):
        value = np.pad(scale * leaves, (count, 0))
        yield Tree(
            left, np.where(left == LEAF, LEAF, left + 1), feature, threshold.astype(float), missing_left, value, target
        )
