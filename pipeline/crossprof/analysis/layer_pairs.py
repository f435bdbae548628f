"""Pairs the layers of two TensorRT engines, which fuse and name the nodes of one model differently."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence

from crossprof.analysis.rows import Key, Row

_FUSION = re.compile(r" \+ | \|\| ")
_MYELIN_POSITION = re.compile(r"_myl\d+_\d+$")
# These nodes are all that quantizing adds to a model whose nodes are named by their paths. Where nodes are
# numbered instead, quantizing shifts the numbers, and one name can stand for two different nodes.
_QUANTIZER = re.compile(r"/.*/(Quantize|Dequantize)Linear(_\d+)?")


def match(before: Sequence[Row], after: Sequence[Row]) -> Iterator[tuple[Key, Row | None, Row | None]]:
    """Pair layers by name, then by their ONNX nodes, and then by the nodes that their names list.

    A layer stays alone unless exactly one on each side is made of the same nodes.
    """
    if not (before and after):  # A source that lacks layers shows no change in the engine.
        return
    left, right = {row.name: row for row in before}, {row.name: row for row in after}
    identities: list[Callable[[Row], Hashable]] = [lambda row: row.name, _onnx_nodes, _named_nodes]
    for identity in identities:
        # Layers that are already paired still count as rivals, since Myelin can split a node in several.
        twins: dict[Hashable, tuple[list[Row], list[Row]]] = defaultdict(lambda: ([], []))
        for side, rows in enumerate((before, after)):
            for row in rows:
                twins[identity(row)][side].append(row)
        for shared, (old, new) in twins.items():
            is_sole = shared and len(old) == len(new) == 1
            if is_sole and old[0].name in left and new[0].name in right and not _differ(old[0], new[0]):
                yield new[0].key, left.pop(old[0].name), right.pop(new[0].name)
    yield from ((row.key, row, None) for row in left.values())
    yield from ((row.key, None, row) for row in right.values())


def _differ(a: Row, b: Row) -> bool:
    """Tell whether the engines say that two layers hold different nodes, whatever their names."""
    return bool(_onnx_nodes(a) and _onnx_nodes(b) and _onnx_nodes(a) != _onnx_nodes(b))


def _onnx_nodes(row: Row) -> frozenset[str]:
    if not row.layer or row.layer.reformat:
        return frozenset()
    return _without_quantizers(row.layer.onnx_nodes)


def _named_nodes(row: Row) -> frozenset[str]:
    is_generated = row.name.startswith("__my") or (row.layer and row.layer.reformat)
    if is_generated:
        return frozenset()
    return _without_quantizers(_FUSION.split(_MYELIN_POSITION.sub("", row.name)))


def _without_quantizers(nodes: Sequence[str]) -> frozenset[str]:
    kept = [node for node in nodes if not _QUANTIZER.fullmatch(node)]
    if len(kept) < len(nodes):  # A layer's name then lists the quantized weights too.
        kept = [node for node in kept if not node.endswith(".weight")]
    return frozenset(kept)
