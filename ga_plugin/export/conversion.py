"""Convert a detector to a serialized ONNX model."""

import json
import logging
from collections.abc import Mapping
from typing import Any

import torch
from onnx_ir.passes.common import (
    CommonSubexpressionEliminationPass,
    DeduplicateInitializersPass,
    LiftConstantsToInitializersPass,
)
from onnxscript import optimizer

from ga_plugin.datasets.records import pause_garbage_collection
from ga_plugin.export.graph import BatchGraph, ImageGraph
from ga_plugin.export.operators import OPSET, TRANSLATIONS

MAX_FOLDED_SIZE = 2**22  # elements; enough for a transformer's resized position embedding
EXAMPLE_SHAPE = (300, 420, 3)  # every level is more than one cell wide: tracing treats a size of 1 as a constant


@pause_garbage_collection()
@torch.no_grad()
def convert_to_onnx(model: Any, metadata: Mapping[str, Any], batch_shape: tuple[int, int, int] | None) -> bytes:
    """Return the file for `model`, with `metadata` as JSON values.

    `batch_shape` is a fixed (batch size, height, width). With None, the input is one image of any size.
    """
    graph: ImageGraph | BatchGraph
    if batch_shape is None:
        graph = ImageGraph(model)
        example_inputs = [torch.zeros(EXAMPLE_SHAPE, dtype=torch.uint8)]
    else:
        graph = BatchGraph(model)
        example_inputs = [
            torch.zeros(*batch_shape, 3, dtype=torch.uint8),
            torch.tensor([batch_shape[1:]] * batch_shape[0]),
        ]
    for name in ('onnx_ir', 'onnxscript'):  # They warn about the exporter's own nodes.
        logging.getLogger(name).setLevel('ERROR')
    program = torch.onnx.export(
        graph.eval(),
        tuple(example_inputs),
        input_names=graph.INPUT_NAMES,
        output_names=graph.OUTPUT_NAMES,
        dynamic_shapes=None if batch_shape else [{0: 'height', 1: 'width'}],
        custom_translation_table=TRANSLATIONS,
        opset_version=OPSET,
        dynamo=True,
        optimize=False,
        verbose=False,
    )
    assert program is not None
    # The exporter's optimizer takes a third of its time to match patterns, which the runtimes fuse themselves.
    optimizer.inline(program.model)
    optimizer.fold_constants(program.model, input_size_limit=MAX_FOLDED_SIZE, output_size_limit=MAX_FOLDED_SIZE)
    optimizer.remove_unused_nodes(program.model)
    for simplify_graph in (
        LiftConstantsToInitializersPass(True, 0),
        DeduplicateInitializersPass(),
        CommonSubexpressionEliminationPass(),
    ):
        simplify_graph(program.model)
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, which contain local paths
    program.model.metadata_props.update({name: json.dumps(value) for name, value in metadata.items()})
    return program.model_proto.SerializeToString()
