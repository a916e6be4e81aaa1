"""Times a whole `serialize rewrite` of large GraphDefs beside TensorFlow and protobuf."""

import tempfile
from pathlib import Path

import tensorflow as tf
from google.protobuf import text_format
from measure import SERIALIZE, output, seconds

GraphDef = tf.compat.v1.GraphDef

LAYER = """
node { name: "@/w" op: "VariableV2" device: "/gpu:0" attr { key: "dtype" value { type: DT_FLOAT } }
       attr { key: "shape" value { shape { dim { size: 64 } dim { size: 64 } } } } }
node { name: "@/read" op: "Identity" input: "@/w" TYPED }
node { name: "@/MatMul" op: "MatMul" input: "BELOW/out" input: "@/read" TYPED }
node { name: "@/Relu" op: "Relu" input: "@/MatMul" TYPED }
node { name: "@/out" op: "AddV2" input: "BELOW/out" input: "@/Relu" TYPED }
node { name: "@/ReluGrad" op: "ReluGrad" input: "@/out" input: "@/Relu" TYPED }
node { name: "@/grad" op: "MatMul" input: "BELOW/out" input: "@/ReluGrad" TYPED }
node { name: "@/scale" op: "Mul" input: "@/grad" input: "rate" TYPED }
node { name: "@/sum" op: "CollectiveReduce" input: "@/scale" TYPED
       attr { key: "group_size" value { i: 8 } } attr { key: "group_key" value { i: 1 } }
       attr { key: "instance_key" value { i: KEY } } attr { key: "subdiv_offsets" value { list { i: 0 } } }
       attr { key: "merge_op" value { s: "Add" } } attr { key: "final_op" value { s: "Id" } } }
node { name: "@/update" op: "ApplyGradientDescent" input: "@/w" input: "rate" input: "@/sum" TYPED }
""".replace("TYPED", 'device: "/gpu:0" attr { key: "T" value { type: DT_FLOAT } }')


def training_step(nodes: int) -> GraphDef:
    """Returns a residual network in which every tenth node is an all-reduce, and none is ordered."""
    graph, layer = GraphDef(), text_format.Parse(LAYER.replace("KEY", "0"), GraphDef())
    for name in ("model/layer_0/out", "rate"):
        graph.node.add(name=name, op="Placeholder").attr["dtype"].type = tf.float32.as_datatype_enum
    for i in range(1, nodes // len(layer.node) + 1):
        for template in layer.node:
            node = graph.node.add()
            node.CopyFrom(template)
            node.name, *node.input[:] = (
                name.replace("@", f"model/layer_{i}").replace("BELOW", f"model/layer_{i - 1}")
                for name in (template.name, *template.input)
            )
            if "instance_key" in node.attr:
                node.attr["instance_key"].i = i
    return graph


def import_and_export(data: bytes) -> bytes:
    with tf.Graph().as_default() as live:
        tf.import_graph_def(GraphDef.FromString(data), name="")
    return live.as_graph_def().SerializeToString()


def main(folder: Path) -> None:
    source, out = folder / "in", folder / "out"

    def compare(what: str, data: bytes, peer: str, theirs: float) -> None:
        source.write_bytes(data)
        ours = seconds(lambda: output(SERIALIZE, "rewrite", source, "-o", out))
        print(f"{what}, {len(data) / 1e6:.0f} MB: rewrite {ours:.3f} s, {peer} {theirs:.2f} s, {theirs / ours:.1f} x")

    graph = training_step(100_000)
    small, text = graph.SerializeToString(), text_format.MessageToString(graph).encode()
    compare("100,000 nodes", small, "TensorFlow's import and export", seconds(lambda: import_and_export(small), 1))
    compare("100,000 nodes as text", text, "text_format.Parse", seconds(lambda: text_format.Parse(text, GraphDef()), 1))
    large = training_step(1_000_000).SerializeToString()
    source.write_bytes(large)
    theirs = seconds(lambda: out.write_bytes(GraphDef.FromString(source.read_bytes()).SerializeToString()), 3)
    compare("1,000,000 nodes", large, "protobuf's parse and serialize", theirs)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
