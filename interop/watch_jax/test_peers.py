"""The recorder's reading of replica groups, in each of XLA's spellings."""

import importlib.util
import pathlib

import pytest

PATH = pathlib.Path(__file__).resolve().parents[2] / "internal/job/watch/recorder/lockstep_recorder/jax/peers.py"
spec = importlib.util.spec_from_file_location("peers", PATH)
peers = importlib.util.module_from_spec(spec)
spec.loader.exec_module(peers)

pytestmark = pytest.mark.sample
EVERYONE = list(range(8))


def reduce(groups, mode=", use_global_device_ids=true"):
    return f"  %r = f32[] all-reduce-start(%x), channel_id=1, replica_groups={groups}{mode}, to_apply=%sum\n"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("  %r = f32[] add(%all-reduce, %x)\n", [1]),
        (reduce("{{0,1},{2,3},{4,5},{6,7}}"), [0, 1]),
        (reduce("[2,4]<=[8]"), [0, 1, 2, 3]),
        (reduce("[4,2]<=[2,4]T(1,0)"), [1, 5]),
        (reduce("mesh['a'=2,'b'=4] {'a'}"), [1, 5]),
        (reduce("mesh['a'=2,'b'=4] {'b':(1)2}"), [1, 3]),
        (reduce("mesh['a'=2,'b'=4] {'a','b':(2)2}"), [0, 1, 4, 5]),
        (reduce("mesh['a'=4,'b'=2], device_ids=([2,4]T(1,0)) {'b'}"), [1, 5]),
        (reduce("mesh['a'=4,'b'=2], device_ids=(7,1,2,3,4,5,6,0) {'b'}"), [1, 7]),
        (reduce("[4,2]<=[8]") + reduce("[4,2]<=[2,4]T(1,0)"), [0, 1, 4, 5]),
        ("  %p = f32[] collective-permute(%x), channel_id=1, source_target_pairs={{1,2},{2,6}}\n", [1, 2, 6]),
        ("  %s = (f32[], u32[], token[]) send(%x, %t), channel_id=1, is_host_transfer=true\n", [1]),
        (reduce("{}"), EVERYONE),
        (reduce("{{0}}", mode=""), EVERYONE),
        (reduce("some new spelling"), EVERYONE),
    ],
)
def test_joined(text, expected):
    assert peers.joined("HloModule m\n" + text, EVERYONE, 1) == expected


def test_devices_of_one_process():
    assert peers.joined(reduce("[4,2]<=[8]"), [0, 0, 1, 1, 2, 2, 3, 3], 1) == [1]
    assert peers.joined(reduce("[4,2]<=[8]"), [0, 1, 0, 1, 2, 3, 2, 3], 1) == [0, 1]
