"""Proves from a graph's operators that each output row is computed from its own input row alone.

A trial cannot: it never sees a lag that is longer than the rows that it runs. So the axis that holds the rows is
followed from the inputs to the outputs, and the proof fails at any operator that works along it, uses its length as a
number, or is not listed here. It assumes that the graph runs on one row and on several, which a trial does show:
that rules out a reshape that cuts across rows, and a constant with an entry for each row.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from emberlet.engines.onnx.file import Constant, Node, read_graph

_ROWS = "rows"  # in a shape: a multiple of the number of rows
_TO_THE_END = 2**31 - 1
_INTEGER_TYPES = (6, 7)  # int32 and int64
_DOMAINS = ("", "ai.onnx", "ai.onnx.ml", "com.microsoft")


class _Unproven(Exception):
    pass


class _Tensor(NamedTuple):
    rank: int | None
    axis: int | None = None  # along which it has one equal block for each row; None if the rows have no part in it
    items: tuple[Any, ...] | None = None  # of a shape or a short constant: numbers, _ROWS, or None for any other
    is_row_major: bool = False  # every axis before `axis` is known to have length 1

    @property
    def counts_rows(self) -> bool:
        return _ROWS in (self.items or ())

    @property
    def is_fixed(self) -> bool:
        return self.axis is None and not self.counts_rows


_ABSENT = _Tensor(0, items=())  # an optional input that is left out
_Rule = TypeVar("_Rule", bound=Callable[..., _Tensor | list[_Tensor]])
_RULES: dict[str, Callable[..., _Tensor | list[_Tensor]]] = {}


def keeps_rows_apart(file: Path, ranks: Mapping[str, int | None], with_rows: Collection[str]) -> bool:
    """`ranks` has every input. The first axis of those in `with_rows` holds the rows."""
    constants, nodes, outputs = read_graph(file)
    tensors = {"": _ABSENT} | {name: _Tensor(rank, items=items) for name, (rank, items) in constants.items()}
    tensors |= {name: _Tensor(rank, 0 if name in with_rows else None) for name, rank in ranks.items()}
    for node in nodes:
        if node.domain not in _DOMAINS or node.operator in ("If", "Loop", "Scan", "SequenceMap"):
            return False  # its body can read any tensor
        inputs = [tensors.get(name, _Tensor(None)) for name in node.inputs]
        try:
            results = _apply(node, inputs)
        except (_Unproven, LookupError, TypeError, ValueError):  # the last three: a rank or a value is not known
            if not all(each.is_fixed for each in inputs):
                return False
            results = [_Tensor(None)] * len(node.outputs)
        tensors |= {name: result for name, result in zip(node.outputs, results, strict=True) if name}
    return all(name in tensors and tensors[name].axis == 0 for name in outputs)


def _apply(node: Node, inputs: list[_Tensor]) -> list[_Tensor]:
    results: Any = _on_shapes(node, inputs)
    if results is None:
        takes_a_shape = node.operator in ("Reshape", "Expand", "Resize")
        _require(node.operator == "ConstantOfShape" or not any(x.counts_rows for x in inputs[: takes_a_shape or None]))
        results = _RULES[node.operator](node, *inputs)
    results = results if type(results) is list else [results] * len(node.outputs)
    _require(not any(node.outputs[len(results) :]))
    results = [each._replace(items=(None,)) if each == _Tensor(0) else each for each in results]
    return [*results, *[_ABSENT] * len(node.outputs)][: len(node.outputs)]


def _on_shapes(node: Node, inputs: list[_Tensor]) -> _Tensor | None:
    """Works out the arithmetic with which exporters build a shape. None for any other node."""
    if node.operator == "Constant":
        (value,) = node.attributes.values()
        is_list = next(iter(node.attributes)).endswith("s")
        constant = value if type(value) is Constant else Constant(int(is_list), value or None)
        return _Tensor(constant.rank, items=constant.items)
    if node.operator == "Shape":
        x: Any = inputs[0]
        sizes: tuple[Any, ...] = tuple(_ROWS if axis == x.axis else None for axis in range(x.rank))
        sizes = (len(x.items),) if x.items and x.rank == 1 else sizes
        return _Tensor(1, items=sizes[_option(node, "start", 0) : _option(node, "end", None)])
    if not inputs or any(each.items is None for each in inputs):
        return None
    lists: list[Any] = [each.items for each in inputs]
    first, rank = lists[0], inputs[0].rank
    match node.operator:
        case "Identity":
            return inputs[0]
        case "Cast" if _option(node, "to") in _INTEGER_TYPES and all(type(item) is not float for item in first):
            return inputs[0]
        case "Concat":
            return _Tensor(1, items=sum(lists, ()))
        case "Unsqueeze" if rank == 0:
            return _Tensor(1, items=first) if len(_axes(node, *inputs[1:])) == 1 else None
        case "Squeeze" if len(first) == 1:
            return _Tensor(0, items=first)
        case "Reshape" if lists[1] in ((-1,), (len(first),)):
            return _Tensor(1, items=first)
        case "Gather" if all(type(index) is int for index in lists[1]):
            return _Tensor(inputs[1].rank, items=tuple(first[index] for index in lists[1]))
        case "Slice" if len(lists) > 2 and all(type(item) is int for bound in lists[1:] for item in bound):
            return _Tensor(1, items=first[lists[1][0] : lists[2][0] : lists[4][0] if lists[4:] else 1])
        case "ConstantOfShape" if len(first) == 1 and type(first[0]) is int and 0 < first[0] <= 16:
            return _Tensor(1, items=node.attributes["value"].items * first[0])
        case "Add" | "Sub" | "Mul" | "Div" | "Equal" | "Where":
            size = max(map(len, lists))
            columns = zip(*(each * size if len(each) == 1 else each for each in lists), strict=True)
            return _Tensor(_rank(inputs), items=tuple(_on_sizes(node.operator, *column) for column in columns))
    return None


def _on_sizes(operator: str, *sizes: Any) -> Any:
    if operator == "Where" and sizes[0] in (0, 1):
        return sizes[1] if sizes[0] else sizes[2]
    if _ROWS not in sizes:
        if None in sizes or operator not in ("Mul", "Equal"):
            return None
        return sizes[0] * sizes[1] if operator == "Mul" else int(sizes[0] == sizes[1])
    (other,) = (size for size in sizes if size != _ROWS)
    _require(other == -1 if operator == "Equal" else operator == "Mul" and (other is None or other > 0))
    return 0 if operator == "Equal" else _ROWS


def _rule(operators: str) -> Callable[[_Rule], _Rule]:
    """A rule takes a node and its inputs, and gives what is known of all its outputs, or of each."""

    def register(rule: _Rule) -> _Rule:
        _RULES.update(dict.fromkeys(operators.split(), rule))
        return rule

    return register


@_rule(
    "Add And BiasGelu BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal FastGelu Greater GreaterOrEqual Less "
    "LessOrEqual Max Mean Min Mod Mul Or Pow PRelu StringConcat Sub Sum Where Xor"
)
def _broadcast(node: Node, *inputs: Any) -> _Tensor:
    rank = _rank(inputs)
    axes = {each.axis + rank - each.rank for each in inputs if each.axis is not None}
    _require(len(axes) <= 1)
    return _Tensor(rank, next(iter(axes), None))


@_rule(
    "Abs Acos Acosh Asin Asinh Atan Atanh Binarizer BitwiseNot Cast CategoryMapper Ceil Celu Clip Cos Cosh "
    "DequantizeLinear Dropout Elu Erf Exp Floor Gelu HardSigmoid HardSwish Identity Imputer IsInf IsNaN LabelEncoder "
    "LeakyRelu Log Mish Neg Not QuantizeLinear QuickGelu Reciprocal RegexFullMatch Relu Round Scaler Selu Shrink "
    "Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Tan Tanh ThresholdedRelu"
)
def _elementwise(node: Node, x: _Tensor, *settings: _Tensor) -> _Tensor:
    _require_fixed(*settings)
    return x._replace(items=x.items and (None,) * len(x.items))


@_rule("Range")
def _range(node: Node, *bounds: _Tensor) -> _Tensor:
    _require_fixed(*bounds)
    return _Tensor(1)


@_rule("CastLike")
def _cast_like(node: Node, x: _Tensor, like: _Tensor) -> _Tensor:
    return _elementwise(node, x)


@_rule(
    "AveragePool BatchNormalization Conv ConvInteger ConvTranspose DepthToSpace FusedConv GlobalAveragePool "
    "GlobalLpPool GlobalMaxPool GroupNormalization InstanceNormalization LpPool LRN MatMulNBits MaxPool Normalizer "
    "QLinearConv QLinearGlobalAveragePool SpaceToDepth TfIdfVectorizer"
)
def _by_sample(node: Node, x: Any, *weights: _Tensor) -> list[_Tensor]:
    """Their first axis is a batch by definition. Further outputs, such as MaxPool's indices, count across it."""
    _require_fixed(*weights)
    _require(x.axis in (0, None) and x.rank > 1 and not _option(node, "training_mode", 0))
    return [_Tensor(x.rank, x.axis)]


@_rule(
    "FeatureVectorizer LinearClassifier LinearRegressor SVMClassifier SVMRegressor TreeEnsemble "
    "TreeEnsembleClassifier TreeEnsembleRegressor ZipMap"
)
def _estimator(node: Node, *inputs: _Tensor) -> list[_Tensor]:
    _require(all(each[:2] == (2, 0) for each in inputs))
    has_labels = node.operator.endswith(("Classifier", "ZipMap"))
    return [_Tensor(1, 0), _Tensor(2, 0)] if has_labels else [_Tensor(2, 0)]


@_rule("OneHotEncoder OneHot")
def _one_hot(node: Node, x: Any, *settings: _Tensor) -> _Tensor:
    _require_fixed(*settings)
    return _with_axes(x, [_option(node, "axis", -1)])


@_rule("StringNormalizer Tokenizer")
def _on_text(node: Node, x: _Tensor) -> _Tensor:
    _require(x.axis == 0 and "stopwords" not in node.attributes)  # those would drop rows
    return _with_axes(x, [-1] if node.operator == "Tokenizer" else [])


@_rule("ArrayFeatureExtractor")
def _extract(node: Node, x: Any, indices: _Tensor) -> _Tensor:
    if x.is_fixed and x.rank == 1 and indices.axis == 0:  # a classifier looks up its labels
        return _Tensor(2, 1, is_row_major=True)
    _require(indices.is_fixed and x.rank > 1)
    return _along(x, [-1])


@_rule("Softmax LogSoftmax Hardmax LayerNormalization RMSNormalization SimplifiedLayerNormalization LpNormalization")
def _normalize(node: Node, x: Any, *weights: _Tensor) -> _Tensor:
    """Some work on all the axes from theirs on, and older ones start from the second by default."""
    _require_fixed(*weights)
    default = min(1, x.rank - 1) if "max" in node.operator else -1
    return _along(x, range(_option(node, "axis", default) % x.rank, x.rank))


@_rule("SkipLayerNormalization")
def _add_and_normalize(node: Node, x: _Tensor, skip: _Tensor, *weights: _Tensor) -> _Tensor:
    return _normalize(node, _broadcast(node, x, skip), *weights)


@_rule("Split TopK")
def _split(node: Node, x: _Tensor, *sizes: _Tensor) -> _Tensor:
    _require_fixed(*sizes)
    return _along(x, [_option(node, "axis", 0 if node.operator == "Split" else -1)])


@_rule("CumSum")
def _cumulate(node: Node, x: _Tensor, axis: Any) -> _Tensor:
    return _along(x, axis.items)


@_rule("Concat GatherElements")
def _concat(node: Node, *inputs: _Tensor) -> _Tensor:
    _require(len({each.axis for each in inputs}) == 1)
    return _along(inputs[0], [_option(node, "axis", 0)])


@_rule(
    "ArgMax ArgMin ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum "
    "ReduceSumSquare Squeeze"
)
def _reduce(node: Node, x: Any, given: _Tensor = _ABSENT) -> _Tensor:
    axes = [_option(node, "axis", 0)] if node.operator.startswith("Arg") else _axes(node, given)
    _require(bool(axes))
    result = _along(x, axes)
    if node.operator != "Squeeze" and _option(node, "keepdims", 1):
        return result
    kept = sorted(set(range(x.rank)) - {axis % x.rank for axis in axes})
    return _Tensor(len(kept), None if x.axis is None else kept.index(x.axis))


@_rule("Unsqueeze")
def _unsqueeze(node: Node, x: _Tensor, given: _Tensor = _ABSENT) -> _Tensor:
    return _with_axes(x, _axes(node, given))


@_rule("Transpose")
def _transpose(node: Node, x: Any) -> _Tensor:
    order = node.attributes.get("perm") or range(x.rank)[::-1]
    return _Tensor(x.rank, None if x.axis is None else order.index(x.axis))


@_rule("Flatten")
def _flatten(node: Node, x: Any) -> _Tensor:
    _require(x.axis is None or (x.axis == 0 and _option(node, "axis", 1) not in (0, -x.rank)))
    return _Tensor(2, x.axis)


@_rule("Reshape")
def _reshape(node: Node, x: _Tensor, shape: Any) -> _Tensor:
    if x.axis is None:
        _require_fixed(shape)
        return _Tensor(len(shape.items))
    axis = next((axis for axis, size in enumerate(shape.items) if size != 1), 0)
    size = shape.items[axis]
    _require(x.axis == 0 or (x.is_row_major and 0 not in shape.items))
    _require((size in (_ROWS, -1) or (size, axis) == (0, 0)) and _ROWS not in shape.items[axis + 1 :])
    return _Tensor(len(shape.items), axis, is_row_major=True)


@_rule("Expand ConstantOfShape")
def _expand(node: Node, *inputs: Any) -> _Tensor:
    *values, shape = inputs
    _require(shape.items.count(_ROWS) <= 1)
    filled = _Tensor(len(shape.items), shape.items.index(_ROWS) if shape.counts_rows else None)
    return _broadcast(node, *values, filled)


@_rule("Gather")
def _gather(node: Node, x: Any, indices: Any) -> _Tensor:
    axis, rank = _option(node, "axis", 0) % x.rank, x.rank + indices.rank - 1
    if x.axis is None:
        return _Tensor(rank, None if indices.axis is None else axis + indices.axis)
    _require(indices.is_fixed and axis != x.axis)
    return _Tensor(rank, x.axis if x.axis < axis else x.axis + indices.rank - 1)


@_rule("Slice")
def _slice(node: Node, x: _Tensor, *bounds: Any) -> _Tensor:
    _require_fixed(*bounds)
    if x.axis is None:
        return _Tensor(x.rank)
    given = [each.items for each in bounds] or [node.attributes.get(key, ()) for key in ("starts", "ends", "axes")]
    starts, ends, axes, steps = (*given, (), ())[:4]
    _require(axes is not None and steps is not None)
    axes = axes or range(len(starts))
    if starts is None or ends is None:
        return _along(x, axes)
    cuts = zip(axes, starts, ends, steps or [1] * len(axes), strict=True)
    return _along(x, [axis for axis, start, end, step in cuts if (start, step) != (0, 1) or (end or 0) < _TO_THE_END])


@_rule("Pad")
def _pad(node: Node, x: Any, pads: Any = _ABSENT, value: _Tensor = _ABSENT, axes: _Tensor = _ABSENT) -> _Tensor:
    _require(value.is_fixed and axes is _ABSENT)
    widths = node.attributes.get("pads") or pads.items
    return _along(x, [axis for axis in range(x.rank) if (widths[axis], widths[axis + x.rank]) != (0, 0)])


@_rule("Tile")
def _tile(node: Node, x: _Tensor, repeats: Any) -> _Tensor:
    return _along(x, [axis for axis, count in enumerate(repeats.items) if count != 1])


@_rule("Resize Upsample")
def _resize(node: Node, x: _Tensor, *settings: Any) -> _Tensor:
    *others, last = (each for each in settings if each is not _ABSENT)
    _require(x.axis == 0 and "axes" not in node.attributes and all(each.items == () for each in others))
    _require(last.items[0] == (_ROWS if len(settings) == 3 else 1) and _ROWS not in last.items[1:])
    return _Tensor(x.rank, 0)


@_rule("MatMul MatMulInteger MatMulIntegerToFloat")
def _matmul(node: Node, a: Any, b: Any, *quantization: _Tensor) -> _Tensor:
    _require_fixed(*quantization)
    _require(a.rank > 1 and a.axis != a.rank - 1 and (b.axis is None or b.axis < b.rank - 2))
    return _Tensor(a.rank - 1, a.axis) if b.rank == 1 else _broadcast(node, a, b)


@_rule("Gemm FusedGemm")
def _gemm(node: Node, a: _Tensor, b: _Tensor, c: _Tensor = _ABSENT) -> _Tensor:
    _require(b.is_fixed and a.axis in (None, _option(node, "transA", 0)))
    return _broadcast(node, _Tensor(2, None if a.axis is None else 0), c)


@_rule("LSTM GRU RNN")
def _recurrent(node: Node, x: _Tensor, *others: _Tensor) -> list[_Tensor]:
    """Time is their first axis, and the batch their second."""
    _require_fixed(*others[:4], *others[6:])
    _require(x.axis == 1 and not _option(node, "layout", 0) and all(each.axis in (1, None) for each in others[4:6]))
    return [_Tensor(4, 2), _Tensor(3, 1), _Tensor(3, 1)]


def _along(x: Any, axes: Collection[Any]) -> _Tensor:
    """The result of working along those axes only."""
    _require(x.axis is None or x.axis not in {axis % x.rank for axis in axes})
    return _Tensor(x.rank, x.axis)


def _with_axes(x: Any, added: Sequence[int]) -> _Tensor:
    rank = x.rank + len(added)
    kept = sorted(set(range(rank)) - {axis % rank for axis in added})
    return _Tensor(rank, None if x.axis is None else kept[x.axis])


def _axes(node: Node, given: Any = _ABSENT) -> Sequence[int]:
    return tuple(node.attributes.get("axes") or given.items)


def _option(node: Node, name: str, default: int | None = None) -> Any:
    return (node.attributes[name] or [0])[0] if name in node.attributes else default  # a writer may leave out a zero


def _rank(inputs: Sequence[Any]) -> int:
    return max(int(each.rank) for each in inputs)


def _require(condition: object) -> None:
    if not condition:
        raise _Unproven


def _require_fixed(*inputs: _Tensor) -> None:
    _require(all(each.is_fixed for each in inputs))
