"""Runs the serialize binary, and runs its graphs in TensorFlow on CPU devices of one process."""

import collections
import itertools
import json
import os
import pathlib
import re
import subprocess
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("NO_GCE_CHECK", "true")
os.environ["CUDA_VISIBLE_DEVICES"] = ""

import tensorflow as tf
from google.protobuf import text_format

v1 = tf.compat.v1
tf.get_logger().setLevel("ERROR")

ROOT = pathlib.Path(__file__).resolve().parents[2]
TESTDATA = ROOT / "testdata" / "tf"
DEVICES = 2


class Launch(NamedTuple):
    start: int
    end: int
    name: str


def serialize(*args: object, status: int = 0) -> str:
    done = subprocess.run([os.environ["SERIALIZE"], *map(str, args)], capture_output=True, text=True, timeout=60)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def verdict(*args: object) -> str:
    command = [os.environ["SERIALIZE"], "verify", "--json", *map(str, args)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.stdout, done.stderr
    return json.loads(done.stdout)["verdict"]


def load(path: pathlib.Path) -> v1.GraphDef:
    if path.suffix == ".pbtxt":
        return text_format.Parse(path.read_text(), v1.GraphDef())
    return v1.GraphDef.FromString(path.read_bytes())


def save(path: pathlib.Path, message: Any) -> pathlib.Path:
    if path.suffix == ".pbtxt":
        path.write_text(text_format.MessageToString(message))
    else:
        path.write_bytes(message.SerializeToString(deterministic=True))
    return path


def build(make: Callable[[], object], *, control_flow_v2: bool = True) -> v1.GraphDef:
    (v1.enable_control_flow_v2 if control_flow_v2 else v1.disable_control_flow_v2)()
    try:
        with tf.Graph().as_default() as graph:
            make()
    finally:
        v1.enable_control_flow_v2()
    return graph.as_graph_def()


def allreduce(x: tf.Tensor, key: int, name: str) -> tf.Tensor:
    """The op that tf.function does not chain by itself."""
    return tf.raw_ops.CollectiveReduce(
        input=x,
        group_size=DEVICES,
        group_key=1,
        instance_key=key,
        merge_op="Add",
        final_op="Id",
        subdiv_offsets=[0],
        name=name,
    )


def open_session(graph: tf.Graph) -> v1.Session:
    config = v1.ConfigProto(device_count={"CPU": DEVICES}, inter_op_parallelism_threads=8)
    config.operation_timeout_in_ms = 20_000
    tried = []  # some builds ignore device_count at random, and repeat it while the session is reused
    for _ in range(100):
        tried.append(v1.Session(graph=graph, config=config))
        if len(tried[-1].list_devices()) >= DEVICES:
            return tried[-1]
    raise RuntimeError("TensorFlow does not create the CPU devices asked for")


def imported(graph_def: v1.GraphDef) -> tf.Graph:
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(graph_def, name="")
    return graph


def run(session: v1.Session, fetches: Any, feeds: dict[str, Any] | None = None) -> tuple[Any, list[list[Launch]]]:
    """Returns the values, and for each device its collectives in the order that they started."""
    options, metadata = v1.RunOptions(trace_level=v1.RunOptions.SOFTWARE_TRACE), v1.RunMetadata()
    options.experimental.collective_graph_key = 1
    values = session.run(fetches, feeds, options, metadata)
    launches = collections.defaultdict(list)
    for device in metadata.step_stats.dev_stats:
        for stat in device.node_stats:
            # A node in a branch that is not taken is listed too, but without an output.
            if re.search(r" = CollectiveReduce(V\d)?\(", stat.timeline_label) and stat.output:
                name = re.sub(r"^d\d_|_on\d.*", "", stat.node_name.rsplit("/", 1)[-1])
                start = stat.all_start_nanos
                launches[device.device[-1]].append(Launch(start, start + stat.op_end_rel_nanos, name))
    return values, [sorted(launches[str(d)]) for d in range(DEVICES)]


def disorder(launches: Sequence[Sequence[Launch]]) -> Iterator[str]:
    """Yields the ways in which the devices failed to launch one collective at a time, in one order."""
    for device, ran in enumerate(launches):
        for a, b in itertools.pairwise(ran):
            if b.start < a.end:
                yield f"device {device} started {b.name} before {a.name} had finished"
    orders = [[launch.name for launch in ran] for ran in launches]
    if any(order != orders[0] for order in orders):
        yield f"the devices disagree: {orders}"
