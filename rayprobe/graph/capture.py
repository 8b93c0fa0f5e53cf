"""Records the operations that one forward pass really executes."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from rayprobe.graph import rules
from rayprobe.graph.borrow import watching
from rayprobe.graph.logits import Logits
from rayprobe.graph.nodes import Graph, Node, Ref, leaves, map_leaves

aten = torch.ops.aten

_IDENTITIES = {"detach", "alias", "lift_fresh"}
# All recorded as `reshape` to an explicit shape: `view` fails on the channels-last layout that
# replay uses, and `squeeze` would drop a batch of one.
_RESHAPES = {"view", "_unsafe_view", "_reshape_alias", "squeeze", "unsqueeze"}
_SHAPE_ONLY = {"zero", "fill", "empty_like", "zeros_like", "ones_like", "full_like"}
_SHAPE_ONLY |= {"new_empty", "new_empty_strided", "new_zeros", "new_ones", "new_full"}
_LEAVES_TORCH = {"tolist", "numpy", "__array__", "__dlpack__", "apply_", "map_", "map2_"}
_READS_LISTS = {"tensor", "as_tensor", "asarray", "new_tensor", "new"}

BRANCH = "reads a value that depends on the input into Python, where it can steer a branch"
SIZED = "gives a shape that depends on the input, which can steer a branch"
ALIAS = "shares memory with a value that depends on the input, in a way that cannot be followed"
WRITE = "overwrites a value in a way that cannot be followed"


@dataclass(frozen=True)
class Offence:
    operation: str
    module: str
    why: str


@dataclass
class _Memory:
    """What a tensor and all its views hold now."""

    node: Ref


@dataclass
class _Alias:
    """A tensor, as a chain of views of some memory."""

    tensor: Tensor  # Held so that its id is not reused.
    memory: _Memory
    node: Ref
    as_of: Ref
    views: list[Node] = field(default_factory=list)


class _Recorder(TorchDispatchMode):
    def __init__(self, x: Tensor, taught: rules.Taught) -> None:
        super().__init__()
        self._taught = taught
        self.nodes = [Node(None, (), {}, tuple(x.shape), x.dtype, live=True)]
        self.offences: list[Offence] = []
        self.modules: list[str] = []
        self._origins: list[str] = []
        self._aliases: dict[int, _Alias] = {}
        self._owners: dict[int | None, _Memory] = {}
        self._bind(x, Ref(0))

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Otherwise the first operation imports torch's compiler, which takes seconds."""
        return False

    def ref(self, tensor: Tensor) -> Ref:
        if id(tensor) not in self._aliases:
            if self._shares_live_memory(tensor):
                self.offend("alias", ALIAS)
            constant = Node(None, (), {}, tuple(tensor.shape), tensor.dtype, False, value=tensor)
            self._bind(tensor, self._append(constant))
        alias = self._aliases[id(tensor)]
        if alias.as_of != alias.memory.node:
            alias.node = self._view(alias.memory.node, alias.views)
            alias.as_of = alias.memory.node
        return alias.node

    def _shares_live_memory(self, tensor: Tensor) -> bool:
        owner = self._owners.get(_address(tensor))
        return owner is not None and self.nodes[owner.node.index].live

    def is_live(self, tensor: Any) -> bool:
        if id(tensor) in self._aliases:
            return self.nodes[self.ref(tensor).index].live
        return isinstance(tensor, Tensor) and self._shares_live_memory(tensor)

    def offend(self, operation: str, why: str) -> None:
        self.offences.append(Offence(operation, self.modules[-1] if self.modules else "", why))

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = op._schema.name.removeprefix("aten::")
        self._origins.append(name)
        try:
            return self._dispatch(op, name, _with_defaults(op, args), kwargs or {})
        finally:
            self._origins.pop()

    def _dispatch(self, op: Any, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        in_place_view = torch.Tag.inplace_view in op.tags
        equivalent = rules.equivalent_for(op, self._taught)
        if not in_place_view and op._schema.is_mutable and not equivalent:
            return self._write(op, name, args, kwargs)
        if not (equivalent or rules.rule_for(op) or name in _RESHAPES) or name == "reshape":
            with self:
                parts = op.decompose(*args, **kwargs)
            if parts is not NotImplemented:
                return parts

        node = self._node(op, args, kwargs)
        result = op(*args, **kwargs)
        if in_place_view:
            name = name.removesuffix("_")
            node.op = _pure_view(op, name)
        outputs = list(result) if isinstance(result, tuple | list) else [result]
        if node.live and isinstance(result, bool | int | float) and name != "is_same_size":
            self.offend("item" if name == "_local_scalar_dense" else name, BRANCH)
        sizers = leaves(args[1] if name == "index" else args)
        if torch.Tag.dynamic_output_shape in op.tags and any(map(self.is_live, sizers)):
            self.offend(name, SIZED)
        for pick, output in enumerate(outputs):
            if isinstance(output, Tensor):
                shape = tuple(output.shape)
                several = output is not result
                part = replace(
                    node, shape=shape, dtype=output.dtype, pick=pick if several else None
                )
                self._record(name, part, output, args[0] if op.is_view or in_place_view else None)
        if equivalent and node.live:
            first = len(self.nodes)
            with self:
                same = equivalent(*args, **kwargs)
            for derived in self.nodes[first:]:
                derived.is_ours = True
            if same is not NotImplemented:
                for output, value in zip(outputs, leaves(same), strict=False):
                    self._bind(output, self.ref(value))
        return result

    def _record(self, name: str, node: Node, output: Tensor, viewed: Tensor | None) -> None:
        if name in _SHAPE_ONLY and (name != "fill" or node.op._overloadname == "Scalar"):
            value = 0 if "empty" in name or not output.numel() else output.flatten()[0].item()
            kwargs = {"dtype": output.dtype, "device": output.device}
            node = replace(node, op=aten.full.default, args=(node.shape, value), kwargs=kwargs)
            node.live = False
        elif name in _RESHAPES and node.op is not aten.view.dtype:
            node = replace(node, op=aten.reshape.default, args=(node.args[0], node.shape))
        if viewed is None:
            self._bind(output, self._append(node))
            return
        source = self._aliases[id(viewed)]
        views = [node]
        if name in _IDENTITIES or (name == "as_strided" and self._only_restrides(node)):
            views = []
        elif name == "as_strided":
            # Strides count through the whole memory, in a layout that replay need not share.
            whole = source.memory.node
            layout = {"memory_format": torch.contiguous_format}
            shape = self.nodes[whole.index].shape
            dense = replace(node, op=aten.clone.default, args=(), kwargs=layout, shape=shape)
            views = [dense, replace(node, args=(*node.args[:3], output.storage_offset()))]
            source = _Alias(viewed, source.memory, whole, whole)
        current = self._view(source.node, views)
        self._aliases[id(output)] = _Alias(
            output, source.memory, current, source.as_of, source.views + views
        )

    def _only_restrides(self, node: Node) -> bool:
        """Global pooling relabels an (N, C, 1, 1) result as channels-last."""
        same_shape = node.shape == self.nodes[node.args[0].index].shape
        return same_shape and all(size == 1 for size in node.shape[2:]) and node.args[2][1:2] == [1]

    def _write(self, op: Any, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        """An operation in place is recorded as its pure form, followed by a store."""
        rest = {key: value for key, value in kwargs.items() if key != "out"}
        target = kwargs.get("out", args[0] if name.endswith("_") else None)
        pure = getattr(aten, name.removesuffix("_"), None)
        if torch.Tag.nondeterministic_seeded in op.tags and name != "rrelu_with_noise_":
            pure = None
        if isinstance(target, Tensor):
            self.ref(target)
            held = self.nodes[self._aliases[id(target)].memory.node.index]
            if held.value is not None:
                held.value = held.value.clone()
        if pure is not None and isinstance(target, Tensor):
            with self:
                value = self.ref(pure(*args, **rest))
        elif isinstance(target, Tensor):
            value = self._append(replace(self._node(op, args, kwargs), shape=tuple(target.shape)))
        elif self._node(op, args, kwargs).live:
            self.offend(name, WRITE)
        result = op(*args, **kwargs)
        if isinstance(target, Tensor):
            self._store(self._aliases[id(target)], value)
        return result

    def _store(self, alias: _Alias, value: Ref) -> None:
        if alias.views:
            whole = self.nodes[alias.memory.node.index].shape
            total = torch.Size(whole).numel()
            count = alias.tensor.numel()
            device = {"device": alias.tensor.device}
            numbers = self._emit(aten.arange.default, (total,), total, **device)
            places = self._view(self._reshape(numbers, whole), alias.views)
            flat = self._reshape(alias.memory.node, (total,))
            stored = [self._reshape(places, (count,))], self._reshape(value, (count,)), False
            value = self._reshape(
                self._emit(aten.index_put.default, (total,), flat, *stored), whole
            )
        alias.memory.node = value

    def _view(self, source: Ref, views: list[Node]) -> Ref:
        for view in views:
            live = self.nodes[source.index].live
            source = self._append(replace(view, args=(source, *view.args[1:]), live=live))
        return source

    def _reshape(self, source: Ref, shape: tuple[int, ...]) -> Ref:
        return self._emit(aten.reshape.default, shape, source, shape)

    def _emit(self, op: Any, shape: tuple[int, ...], *args: Any, **kwargs: Any) -> Ref:
        return self._append(replace(self._node(op, args, kwargs), shape=shape))

    def _node(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Node:
        def refer(leaf: Any) -> Any:
            return self.ref(leaf) if isinstance(leaf, Tensor) else leaf

        kwargs = {key: map_leaves(refer, value) for key, value in kwargs.items()}
        node = Node(op, tuple(map_leaves(refer, args)), kwargs, (), torch.float32, False)
        node.live = any(self.nodes[ref.index].live for ref in node.refs())
        node.module = self.modules[-1] if self.modules else ""
        node.origin = self._origins[0]
        return node

    def _append(self, node: Node) -> Ref:
        self.nodes.append(node)
        return Ref(len(self.nodes) - 1)

    def _bind(self, tensor: Tensor, node: Ref) -> None:
        self._aliases[id(tensor)] = _Alias(tensor, _Memory(node), node, node)
        if address := _address(tensor):
            self._owners[address] = self._aliases[id(tensor)].memory


def _address(tensor: Tensor) -> int | None:
    return tensor.untyped_storage().data_ptr() if tensor.layout is torch.strided else None


def _pure_view(op: Any, name: str) -> Any:
    """The overload of `name` that takes the arguments of `op`, which changes a view in place."""
    packet: Any = getattr(aten, name, None)
    overloads = [getattr(packet, overload) for overload in packet.overloads()] if packet else []

    def takes(overload: Any) -> list[str]:
        return [str(argument.type) for argument in overload._schema.arguments]

    return next((overload for overload in overloads if takes(overload) == takes(op)), op)


def _with_defaults(op: Any, args: Any) -> list[Any]:
    """Rules read arguments by position, and the dispatcher leaves out trailing defaults."""
    positional = [argument for argument in op._schema.arguments if not argument.kwarg_only]
    return [*args, *(argument.default_value for argument in positional[len(args) :])]


class _Exits(TorchFunctionMode):
    """Catches values that leave torch without passing the dispatcher."""

    def __init__(self, recorder: _Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in _LEAVES_TORCH and any(map(self._recorder.is_live, args)):
            self._recorder.offend(name.strip("_"), BRANCH)
            args = (args[0].detach(), *args[1:])
        if name == "tensor_split" and any(
            map(self._recorder.is_live, [*args[1:], *(kwargs or {}).values()])
        ):
            self._recorder.offend(name, SIZED)
        if name == "max_pool1d":  # Without a gradient to track, it bypasses the dispatcher.
            settings = {k: v for k, v in (kwargs or {}).items() if k != "return_indices"}
            return functional.max_pool1d_with_indices(*args[:6], **settings)[0]
        if name in _READS_LISTS:
            lists = [arg for arg in (*args, *(kwargs or {}).values()) if type(arg) in (list, tuple)]
            if any(map(self._recorder.is_live, leaves(lists))):
                self._recorder.offend(name, BRANCH)
        elif name == "__float__" and self._recorder.is_live(args[0]):
            self._recorder.offend("item", BRANCH)
        elif func == Tensor.data.__set__ and any(map(self._recorder.is_live, args)):  # type: ignore[attr-defined]
            self._recorder.offend("data", WRITE)
        return func(*args, **(kwargs or {}))


def record(logits: Logits, x: Tensor, taught: rules.Taught) -> tuple[Graph, list[Offence]]:
    """The graph of one pass over `x`, and the offences that leave no node behind."""
    x = x.clone(memory_format=torch.contiguous_format)
    recorder = _Recorder(x, taught)
    taps: dict[str, int] = {}

    def on_output(name: str, output: Tensor) -> None:
        taps[name] = recorder.ref(output).index

    with (
        torch.no_grad(),
        watching(logits.module, on_output, recorder.modules),
        _Exits(recorder),
        recorder,
    ):
        output = logits(x)
    return Graph(recorder.nodes, recorder.ref(output).index, taps), recorder.offences
