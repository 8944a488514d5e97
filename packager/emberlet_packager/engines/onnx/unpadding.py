"""Rewrites a transformer's graph so that it spends nothing on padding, or on tokens whose results nobody reads.

The inputs and outputs keep their form. Between them, the real tokens of all the texts are joined in one row. Operators
that work on each token alone run on that row as they are, and attention runs on each text's own part of it.
"""

from collections import defaultdict
from collections.abc import Mapping
from copy import deepcopy
from typing import Literal, NamedTuple

import onnx
import onnx.parser
from onnx import helper

from emberlet.engines.onnx.unpadded import TOKENS_READ
from emberlet_packager.engines.onnx.int8_rewriter import CONTRIB
from emberlet_packager.engines.onnx.weights import graphs

Shapes = Mapping[str, tuple[int, ...]]  # of every tensor, in one run
# A tensor as the original has it, or joined: with all of each text's tokens, or only the leading ones that are read.
_Form = Literal["padded", "all", "read"]

OPSET = 17  # the first with SequenceMap
_EVERY_TOKEN = 2**31 - 1
_ELEMENTWISE = (
    *("Abs", "Add", "Cast", "Clip", "Div", "Erf", "Exp", "Gelu", "Identity", "Max", "Mul", "Neg", "Pow"),
    *("QuantizeLinear", "Reciprocal", "Relu", "Sigmoid", "Softplus", "Sqrt", "Sub", "Sum", "Tanh"),
)
_PRODUCTS = ("MatMul", "MatMulIntegerToFloat")
_REDUCTIONS = ("ReduceMax", "ReduceMean", "ReduceSum")
# Any other, such as a cap on the scores, could act only on values that no trial reaches.
_IN_ATTENTION = (
    *("Add", "Cast", "Div", "Einsum", "Expand", "Flatten", "Identity", "IsNaN", "MatMul", "Mul", "Reshape"),
    *("Softmax", "Squeeze", "Sub", "Transpose", "Unsqueeze", "Where"),
)

# For each form: how many tokens each text has in it, where they are in the padded grid, and each place's token.
_INDICES = """
    axis_0 = Constant<value_ints = [0]>()
    axis_1 = Constant<value_ints = [1]>()
    zero = Constant<value_int = 0>()
    one = Constant<value_int = 1>()
    flat = Constant<value_ints = [-1]>()
    grid = Shape(mask)
    is_real = Cast<to = 7>(mask)
    ordinals = CumSum(is_real, one)
    is_leading = LessOrEqual(ordinals, most)
    leading = Cast<to = 7>(is_leading)
    is_read = Mul(is_real, leading)
"""
_INDICES_OF_FORM = """
    {form}_counts = ReduceSum<keepdims = 0>({chosen}, axis_1)
    {form}_found = NonZero({chosen})
    {form}_pairs = Transpose({form}_found)
    {form}_places = Unsqueeze({form}_pairs, axis_0)
    {form}_line = Reshape({chosen}, flat)
    {form}_ordinals = CumSum({form}_line, zero)
    {form}_numbers = Sub({form}_ordinals, one)
    {form}_tokens = Reshape({form}_numbers, grid)
"""
_LAST_INDICES = """
    read_of_all = GatherND(all_tokens, read_pairs)
    read_grid = Slice(read_tokens, axis_0, most, axis_1)
    texts = Shape(all_counts)
    shortest = ReduceMin(all_counts)
    longest = ReduceMax(all_counts)
    is_even = Equal(shortest, longest)
"""
# Texts of one length, such as a single one, are spared the loop.
_ATTENTION = """
    result = If(is_even) <
        then_branch = even () => (float[1, ?, ?] joined) {{
            line = Constant<value_ints = [1, -1, {width}]>()
            text = Constant<value_ints = [-1, {width}]>()
            rows = Concat<axis = 0>(texts, text)
            q = Reshape(query, rows)
            k = Reshape(key, rows)
            v = Reshape(value, rows)
            o = com.microsoft.MultiHeadAttention<num_heads = {heads}>(q, k, v)
            joined = Reshape(o, line)
        }},
        else_branch = uneven () => (float[1, ?, ?] joined) {{
            queries = SplitToSequence<axis = 1>(query, query_counts)
            keys = SplitToSequence<axis = 1>(key, all_counts)
            values = SplitToSequence<axis = 1>(value, all_counts)
            parts = SequenceMap(queries, keys, values) <
                body = each (float[1, ?, ?] q, float[1, ?, ?] k, float[1, ?, ?] v) => (float[1, ?, ?] o) {{
                    o = com.microsoft.MultiHeadAttention<num_heads = {heads}>(q, k, v)
                }}
            >
            joined = ConcatFromSequence<axis = 1>(parts)
        }}
    >
"""


class Unsuited(Exception):
    """The graph is not of a kind that this rewrite holds for."""


class Attention(NamedTuple):
    """What looks like plain attention. Only a trial shows that it has no bias, window or rotation."""

    query: str
    key: str
    value: str
    heads: int


class Unpadder:
    """`shapes` are from a run whose batch size and length are no other size in the graph."""

    def __init__(self, graph: onnx.GraphProto, mask: str, shapes: Shapes) -> None:
        self._graph, self._mask, self._shapes = graph, mask, shapes
        self._makers = {name: node for node in graph.node for name in node.output}
        self._constants = {tensor.name: tensor for tensor in graph.initializer}
        self._wanted = defaultdict[str, set[_Form]](set)
        self._after_attention: set[str] = set()
        self.attentions: dict[str, Attention] = {}  # by result
        for node in graph.node:
            if node.op_type == "Reshape" and (found := self._attention_before(node)):
                self.attentions[node.output[0]] = found
            if node.output[0] in self.attentions or not self._after_attention.isdisjoint(node.input):
                self._after_attention.update(node.output)
        if not self.attentions:
            raise Unsuited("it has no attention of a known form")

    def rewrite(self, model: onnx.ModelProto) -> list[str]:
        """`model` is the graph's own. Returns the tensors that would change first if the graph read its padding."""
        graph, outputs = self._graph, {value.name for value in self._graph.output}
        self._wanted.update({name: {"padded"} for name in outputs})
        readers: list[onnx.NodeProto] = []  # of the tensors that are padded again
        backwards: list[onnx.NodeProto] = []
        exposed: list[str] = []
        for node in reversed(graph.node):
            if not any(self._wanted[name] for name in node.output):
                continue
            if self._runs_joined(node):
                backwards += reversed(self._joined(node))
            else:
                backwards += reversed(self._padded(node))
                readers += [node] * any(map(self._is_padded_again, node.input))
                if any(name in self._after_attention and self._is_by_token(name) for name in node.input):
                    exposed += filter(None, node.output)

        most = _EVERY_TOKEN
        if all(map(self._reads_first_token, readers)):
            if by_token := [value for value in graph.output if self._is_padded_again(value.name)]:
                graph.input.append(helper.make_tensor_value_info(TOKENS_READ, onnx.TensorProto.INT64, [1]))
                for value in by_token:
                    for length in value.type.tensor_type.shape.dim[1:2]:
                        length.Clear()
            else:
                most = 1
        forms = (
            _INDICES_OF_FORM.format(form="all", chosen="is_real"),
            _INDICES_OF_FORM.format(form="read", chosen="is_read"),
        )
        indices = _nodes("".join((_INDICES, *forms, _LAST_INDICES)), "", mask=self._mask, most=TOKENS_READ)
        nodes = [*indices, *map(deepcopy, reversed(backwards))]
        used = outputs.union(*(node.input for node in nodes))
        weights = [deepcopy(tensor) for tensor in graph.initializer if tensor.name in used]
        for field in (graph.node, graph.initializer, graph.value_info):
            del field[:]
        graph.node.extend(nodes)
        graph.initializer.extend([*weights, helper.make_tensor(TOKENS_READ, onnx.TensorProto.INT64, [1], [most])])
        if CONTRIB not in {opset.domain for opset in model.opset_import}:
            model.opset_import.append(helper.make_opsetid(CONTRIB, 1))
        return exposed

    def _runs_joined(self, node: onnx.NodeProto) -> bool:
        result = node.output[0]
        is_free = result in self._after_attention or "padded" not in self._wanted[result]
        return result in self.attentions or (is_free and self._works_by_token(node))

    def _is_padded_again(self, name: str) -> bool:
        return name in self._after_attention and self._runs_joined(self._makers[name])

    def _joined(self, node: onnx.NodeProto) -> list[onnx.NodeProto]:
        result = node.output[0]
        forms = self._wanted[result]
        form: _Form = "all" if "all" in forms else "read"
        if attention := self.attentions.get(result):
            nodes = _nodes(
                _ATTENTION.format(heads=attention.heads, width=self._shapes[result][-1]),
                f"{result}.",
                query=self._want(attention.query, form),
                key=self._want(attention.key, "all"),
                value=self._want(attention.value, "all"),
                result=_in_form(result, form),
                query_counts=_own(f"{form}_counts"),
                **{name: _own(name) for name in ("all_counts", "texts", "is_even")},
            )
        else:
            nodes = [deepcopy(node)]
            nodes[0].input[:] = [self._want(name, form if self._has_tokens(name) else "padded") for name in node.input]
            nodes[0].output[:] = [_in_form(result, form)]
        read = _in_form(result, "read")
        if form == "all" and len(forms) > 1:
            nodes.append(helper.make_node("Gather", [_in_form(result, "all"), _own("read_of_all")], [read], axis=1))
        if "padded" in forms:  # a text's padding repeats its last token
            nodes.append(helper.make_node("Squeeze", [read, _own("axis_0")], [rows := f"{read}.rows"]))
            nodes.append(helper.make_node("Gather", [rows, _own("read_grid")], [result]))
        return nodes

    def _padded(self, node: onnx.NodeProto) -> list[onnx.NodeProto]:
        if any(attribute.HasField("g") for attribute in node.attribute):
            raise Unsuited(f"it has a subgraph, in {node.op_type}")
        nodes = [node]
        for name in node.input:
            self._want(name, "padded")
        for name in node.output:
            for form in sorted(self._wanted[name] - {"padded"}):
                if name in self._after_attention:
                    raise Unsuited(f"its {node.op_type} is not known to work on each token alone")
                nodes.append(helper.make_node("GatherND", [name, _own(f"{form}_places")], [_in_form(name, form)]))
        return nodes

    def _want(self, name: str, form: _Form) -> str:
        self._wanted[name].add(form)
        return _in_form(name, form)

    def _has_tokens(self, name: str) -> bool:
        return self._is_by_token(name) and len(self._shapes[name]) == 3 and name in self._makers

    def _is_by_token(self, name: str) -> bool:
        return self._shapes.get(name, ())[:2] == self._shapes[self._mask]

    def _works_by_token(self, node: onnx.NodeProto) -> bool:
        others = [name for name in node.input if name and not self._has_tokens(name)]
        if len(node.output) > 1 or not self._has_tokens(node.output[0]) or not self._constants.keys() >= set(others):
            return False
        options = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        ranks = [len(self._constants[name].dims) for name in others]
        if node.op_type in _PRODUCTS:
            return others == list(filter(None, node.input[1:])) and ranks[0] == 2
        if node.op_type in _REDUCTIONS:
            return options.get("axes", self._integers(*node.input[1:])) in ([-1], [2])
        if node.op_type == "LayerNormalization":
            return options.get("axis", -1) in (-1, 2) and max(ranks) <= 1
        return node.op_type in _ELEMENTWISE and max(ranks, default=0) <= 1

    def _reads_first_token(self, node: onnx.NodeProto) -> bool:
        axes = [each.i for each in node.attribute]
        return node.op_type == "Gather" and axes == [1] and self._integers(node.input[1]) == [0]

    def _integers(self, name: str = "") -> list[int] | None:
        tensor = self._constants.get(name)
        is_inline = tensor and tensor.data_location != tensor.EXTERNAL
        return onnx.numpy_helper.to_array(tensor).ravel().tolist() if tensor and is_inline else None

    def _attention_before(self, reshape: onnx.NodeProto) -> Attention | None:
        """Attention has one softmax, and takes three tensors of tokens: its query, key and value, in that order."""
        if not self._has_tokens(reshape.output[0]):
            return None
        taken, softmaxes, seen, waiting = [], [], set(), [reshape.input[0]]
        while waiting:
            node = self._makers.get(name := waiting.pop())
            if name and not node and name != self._mask and name not in self._constants:
                return None  # it depends on the tokens' ids or types, of which a trial sees only some
            if name in seen or not node or node.op_type == "Shape":
                continue
            seen.add(name)
            if self._has_tokens(name) and self._works_by_token(node):
                taken.append(name)
            else:
                softmaxes += [self._shapes[name]] * (node.op_type == "Softmax")
                waiting += reversed(node.input)
        if len(taken) != 3 or list(map(len, softmaxes)) != [4]:
            return None
        made = set(taken)
        for node in self._graph.node:
            if node.op_type != "Shape" and not (made.isdisjoint(node.input) or seen.isdisjoint(node.output)):
                if node.op_type not in _IN_ATTENTION and node.output[0] not in taken:
                    return None
                made.update(node.output)
        return Attention(taken[0], taken[1], taken[2], heads=softmaxes[0][1])


def _in_form(name: str, form: _Form) -> str:
    return name if form == "padded" else _own(f"{form}.{name}")


def _own(name: str) -> str:
    return f"emberlet.{name}"


def _nodes(text: str, prefix: str, **outer: str) -> list[onnx.NodeProto]:
    """From ONNX's own syntax. Its names are made unique, except for those that are given."""
    top = onnx.parser.parse_graph(f"g () => () {{{text}}}")
    for graph in graphs(top):
        for value in (*graph.input, *graph.output):
            value.name = _own(prefix + value.name)
        for names in (side for node in graph.node for side in (node.input, node.output)):
            names[:] = [outer.get(name) or _own(prefix + name) for name in names]
    return list(top.node)
