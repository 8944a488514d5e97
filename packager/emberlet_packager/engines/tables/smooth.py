"""Turns models with no branches into a float64 graph: linear ones here, and others through skl2onnx."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from onnx import compose

from emberlet_packager.engines.tables.ensembles import sklearn_link
from emberlet_packager.engines.tables.features import Features
from emberlet_packager.engines.tables.graph import ML_DOMAIN, OPSET, Graph, Head
from emberlet_packager.engines.tables.steps import CURVES, is_from_sklearn, name_of
from emberlet_packager.hooks import CannotCompile

# skl2onnx keeps these in float64. Its operators for trees, support vectors and the like are float32.
_CONVERTED_STEPS = {
    *("PCA", "IncrementalPCA", "TruncatedSVD", "PolynomialFeatures", "Normalizer"),
    *("StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler", "VarianceThreshold", "SelectKBest"),
}
_CONVERTED_MODELS = ("MLPClassifier", "MLPRegressor", "GaussianNB")
_LINEAR_MODELS = ("LinearSVC", "LinearSVR", "LinearDiscriminantAnalysis")
_MOST_FEATURES = 4096  # that skl2onnx is given, since they are then dense
_FAR = 2.0**80  # a slope measured over this distance loses nothing to the intercept
_CHECKED = np.array([0.3, 2, 700, 1e9])


def check(mixing: Sequence[Any], final: Any) -> None:
    for step in mixing:
        if type(step).__name__ not in _CONVERTED_STEPS:
            raise CannotCompile(f"{name_of(step)} has no exact graph")
    if not (_is_linear(final) or (is_from_sklearn(final) and type(final).__name__ in _CONVERTED_MODELS)):
        raise CannotCompile(f"{name_of(final)} has no exact graph")


def convert(graph: Graph, features: Features, mixing: Sequence[Any], final: Any) -> dict[int, np.ndarray]:
    """Returns, for the slot of each number, inputs that give features of a usual size."""
    is_linear = _is_linear(final)
    if is_linear:
        weights = np.atleast_2d(final.coef_.toarray() if hasattr(final.coef_, "toarray") else final.coef_).T
    if is_linear and not mixing:
        scores, usual = _projected(graph, features, weights.astype(float))
    else:
        if features.count > _MOST_FEATURES:
            raise CannotCompile(f"{name_of([*mixing, final][0])} takes more than {_MOST_FEATURES:,} features")
        scores, usual = _projected(graph, features, np.eye(features.count))
        steps = [*mixing] if is_linear else [*mixing, final]
        for number, step in enumerate(steps):
            is_polynomial = type(step).__name__ == "PolynomialFeatures"
            scores = _products(graph, scores, step) if is_polynomial else _converted(graph, scores, step, f"s{number}_")
        if is_linear:
            scores = graph.add("MatMul", scores, weights.astype(float))
    if is_linear:
        graph.widest = max(graph.widest, len(weights) if mixing else 0)
        graph.finish(graph.add("Add", scores, np.ravel(final.intercept_).astype(float)), weights.shape[1], _head(final))
    else:
        count = len(final.classes_) if hasattr(final, "classes_") else final.n_outputs_
        graph.finish(
            graph.add("Reshape", scores, np.array([-1, count])), count, Head("identity", hasattr(final, "classes_"))
        )
    return usual


def _is_linear(model: Any) -> bool:
    is_known = type(model).__module__.startswith("sklearn.linear_model.") or type(model).__name__ in _LINEAR_MODELS
    return is_known and is_from_sklearn(model) and hasattr(model, "coef_") and hasattr(model, "intercept_")


def _head(model: Any) -> Head:
    if not hasattr(model, "classes_"):
        return Head(sklearn_link(model._base_loss) if hasattr(model, "_base_loss") else "identity")
    if getattr(model, "loss", None) == "modified_huber":
        raise CannotCompile(f"{name_of(model)}(loss='modified_huber') has no graph")
    scheme = getattr(model, "multi_class", None)
    is_each = type(model).__name__ == "SGDClassifier" or scheme == "ovr" or getattr(model, "solver", "") == "liblinear"
    factor = 2 if scheme == "multinomial" and len(model.classes_) == 2 else 1
    return Head("normalized sigmoids" if is_each else "softmax", True, factor)


def _projected(graph: Graph, features: Features, weights: np.ndarray) -> tuple[str, dict[int, np.ndarray]]:
    """The features times the weights. A category's share is looked up, so one-hot columns are never made."""
    every = np.arange(features.count)
    is_coded, is_constant = features.is_coded(every), features.source < 0
    terms, usual = [], {}
    waiting, gaps = every[~is_coded & ~is_constant], np.nan_to_num(features.at_gaps())
    for function, operator in ((np.positive, ""), *CURVES.items()):
        slope, intercept, fits = _fitted(features, waiting, function)
        if len(own := waiting[fits]):
            inputs = graph.columns(features.source[own])
            curved = graph.add("Add", inputs, np.float64(1)) if operator == "Log1p" else inputs
            curved = graph.add(operator.removesuffix("1p"), curved) if operator else inputs
            values = graph.add("Add", graph.add("Mul", curved, slope[fits]), intercept[fits])
            values = graph.add("Where", graph.add("IsNaN", inputs), gaps[own], values)
            terms.append(graph.add("MatMul", values, weights[own]))
            for feature, a, b in zip(own, slope[fits], intercept[fits], strict=True):
                if a and not operator:
                    usual[int(features.source[feature])] = (np.linspace(-3, 3, 61) - b) / a
        waiting = waiting[~fits]
    if len(waiting):
        column = features.slots[features.source[waiting[0]]].column
        raise CannotCompile(f"what the steps make of column {column!r} is no line, logarithm or root")

    slots = np.unique(features.source[is_coded])
    shares: list[Any] = [
        sum(np.outer(np.nan_to_num(features.table(own)), weights[own]) for own in every[features.source == slot])
        for slot in slots
    ]
    if shares:
        starts = np.cumsum([0, *map(len, shares[:-1])])
        codes = graph.add("Add", graph.cast(graph.columns(slots), np.int64), starts)
        found = graph.add("Gather", np.concatenate(shares), codes)
        terms.append(graph.add("ReduceSum", found, np.array([1]), keepdims=0))
    if not terms:
        raise CannotCompile("no column changes the model's answer")
    graph.widest = max(graph.widest, weights.shape[1] * max(1, len(slots)))
    return graph.add("Add", graph.add("Sum", *terms), features.base[is_constant] @ weights[is_constant]), usual


def _fitted(features: Features, chosen: np.ndarray, function: Callable[[Any], Any]) -> tuple[Any, Any, Any]:
    """Each feature as a multiple of the function plus a constant, and whether it is that."""
    values = features.at(chosen)
    near, far, *others = (values(np.full(len(chosen), x)) for x in (1.0, _FAR, *_CHECKED))
    slope = (far - near) / (function(_FAR) - function(1.0))
    intercept = near - slope * function(1.0)
    expected = np.outer(function(_CHECKED), slope) + intercept
    return slope, intercept, np.isclose(others, expected, rtol=1e-5, atol=1e-6).all(axis=0)


def _products(graph: Graph, inputs: str, polynomial: Any) -> str:
    """skl2onnx's graph for this has a float32 constant."""
    powers = polynomial.powers_
    width, degree = powers.shape[1], max(1, powers.sum(axis=1).max())
    padded = graph.add("Pad", inputs, np.array([0, 0, 0, 1]), np.float64(1))
    factors = [np.repeat(np.arange(width + 1), [*row, degree - row.sum()]) for row in powers]
    graph.widest = max(graph.widest, len(powers))
    return reduce(
        partial(graph.add, "Mul"), (graph.add("Gather", padded, each, axis=1) for each in np.transpose(factors))
    )


def _converted(graph: Graph, inputs: str, step: Any, prefix: str) -> str:
    """A transformer's output, a regressor's prediction or a classifier's probabilities."""
    from skl2onnx import convert_sklearn
    from skl2onnx.common.data_types import DoubleTensorType

    types = [("input", DoubleTensorType([None, step.n_features_in_]))]
    options = {"zipmap": False} if hasattr(step, "classes_") else None
    model = convert_sklearn(step, "step", types, target_opset={"": OPSET, ML_DOMAIN: 3}, options=options)
    part = compose.add_prefix(model, prefix).graph
    graph.add("Identity", inputs, output=part.input[0].name)
    graph.extend(part.node, part.initializer)
    graph.widest = max(graph.widest, step.n_features_in_, *(max(each.dims, default=1) for each in part.initializer))
    return str(part.output[-1].name)
