"""This reader loads the file of `trtexec --exportLayerInfo`, which describes layers and has no times."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from crossprof.model.findings import Finding
from crossprof.model.layers import TRTEXEC, Layer
from crossprof.profilers.contents import Timings
from crossprof.profilers.parsing.input_file import Format, InputFile
from crossprof.profilers.reading import Request, Unreadable
from crossprof.profilers.tensorrt.exports import layer_name, parsed, starts_with
from crossprof.profilers.tensorrt.file_names import engine_name
from crossprof.profilers.tensorrt.layers import Step, layer_rows

# TensorRT 8 describes a tensor in a phrase, such as "Row major linear FP32", and TensorRT 10 in a word.
_TYPE = re.compile(r"\b(?:FP\d+|BF16|BFloat16|U?Int\d+|Float|Half|Bool)\b", re.IGNORECASE)
_TYPE_NAMES = {"FLOAT": "FP32", "HALF": "FP16", "BFLOAT16": "BF16"}
_ONNX_NODE = re.compile(r"\[ONNX Layer: (.*?)\](?=[\x1e\x1f]|\[ONNX Layer: |$)")


def is_layer_info(file: InputFile) -> bool:
    return starts_with(file, r'\{ "(Layers|Bindings)" : \[')


def beside(profile: Path, names: Collection[str]) -> tuple[dict[str, Layer], tuple[Finding, ...]]:
    """Return what a file beside a profile says of the layers with these names, and any remarks on that."""
    found, remarks = {}, []
    for path in _candidates(profile):
        try:
            layers = _layers(InputFile(path, ()))
        except Unreadable as error:
            remarks.append(_not_used(path, str(error)))
            continue
        if layers.keys() >= set(names):
            found[path] = layers
        elif engine_name(path) == engine_name(profile):
            remarks.append(_not_used(path, f"lacks some layers of {profile.name}"))
    if len(found) > 1:
        remarks.append(_not_used(min(found), f"is one of {len(found)} files that fit {profile.name}"))
    if len(found) != 1:
        return {}, tuple(remarks)
    ((path, layers),) = found.items()
    if engine_name(path) != engine_name(profile):
        message = f"Precisions and tactics are taken from {path.name}, which has the same layers."
        remarks.append(Finding("layer-info-used", "note", message, None, "read"))
    return layers, (*remarks, *_names_only(path, layers))


def _candidates(profile: Path) -> list[Path]:
    """List the layer files that are named after the profile, or else those named after no other file.

    Two engines of one model can have the same layer names and different precisions.
    """
    engines = {}
    with suppress(OSError):
        engines = {
            path: engine_name(path) for path in profile.parent.iterdir() if path.suffix in (".json", ".log")
        }
    own, files = engine_name(profile), Counter(engines.values())
    namesakes = [path for path, engine in engines.items() if engine == own]
    strays = [path for path, engine in engines.items() if engine != own and files[engine] == 1]
    return list(_layer_files(namesakes)) or list(_layer_files(strays))


def _layer_files(paths: Collection[Path]) -> Iterator[Path]:
    for path in sorted(paths):
        with suppress(OSError, Unreadable):
            if is_layer_info(InputFile(path, ())):
                yield path


def _not_used(path: Path, cause: str) -> Finding:
    message = f"{path.name} {cause}, so no precision or tactic is taken from it."
    fix = "Export both from one engine, as NAME.profile.json and NAME.layers.json."
    return Finding("layer-info-unused", "note", message, fix, "read")


def _names_only(path: Path, layers: dict[str, Layer]) -> Iterator[Finding]:
    if all(layer == Layer() for layer in layers.values()):
        message = f"{path.name} has only the layers' names, and no precision or tactic."
        fix = "Build the engine with --profilingVerbosity=detailed."
        yield Finding("layer-names-only", "note", message, fix, "read")


def _layers(file: InputFile) -> dict[str, Layer]:
    with parsed(file, "--exportLayerInfo") as document:
        return dict(map(_layer, document["Layers"]))


def _layer(record: Any) -> tuple[str, Layer]:
    if isinstance(record, str):
        return layer_name(record), Layer()
    return layer_name(record["Name"]), Layer(
        device="DLA" if record.get("LayerType") == "DLA" else "GPU",
        reformat=record.get("LayerType") == "Reformat",
        precision=_precision(record),
        tactic=str(record.get("TacticName") or "") or None,
        onnx_nodes=_ONNX_NODE.findall(record.get("Metadata", "")),
    )


def _precision(record: Any) -> str | None:
    """Return the types of a layer's tensors, as `FP16`, or as `INT8 to FP16` if the outputs' differ."""

    def types(side: str) -> str:
        found = (_TYPE.search(tensor.get("Format/Datatype", "")) for tensor in record.get(side, ()))
        words = (each[0].upper() for each in found if each)
        return "+".join(sorted({_TYPE_NAMES.get(word, word) for word in words}))

    return " to ".join(dict.fromkeys(filter(None, map(types, ("Inputs", "Outputs"))))) or None


def _load(file: InputFile, _: Request) -> Timings:
    layers = _layers(file)
    message = f"{file.path.name} describes an engine's layers, and has no times."
    fix = "Give the file of `trtexec --exportProfile`, and keep this one beside it."
    return Timings(
        layer_rows([Step(name) for name in layers], layers),
        summed=True,
        profiler=TRTEXEC,
        findings=(Finding("no-layer-times", "note", message, fix, "read"), *_names_only(file.path, layers)),
        holds=frozenset({"layer"}),
    )


LAYER_INFO = Format(TRTEXEC, is_layer_info, _load)
