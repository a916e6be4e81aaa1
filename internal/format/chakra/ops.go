package chakra

import (
	"cmp"
	"slices"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/tensor"
)

// kinds is indexed by comm_type.
var kinds = []graph.Kind{
	graph.AllReduce, graph.Reduce, graph.AllGather, graph.Gather, graph.Scatter,
	graph.Broadcast, graph.AllToAll, graph.ReduceScatter, graph.ReduceScatter, graph.Barrier,
}

// communicates leaves out the CPU calls that wrap a collective's kernel, which
// have the type of a collective but no comm_type.
func (n *node) communicates() bool {
	_, typed := n.attrs["comm_type"]
	return n.typ == typeSend || n.typ == typeRecv || typed
}

// hidesCollective reports whether a node that does not communicate looks as if it does.
func (n *node) hidesCollective() bool {
	if n.typ != typeCollective {
		return n.typ > typeCollective || n.mistyped ||
			strings.HasPrefix(n.name, "ncclKernel") || strings.HasPrefix(n.name, "ncclDevKernel")
	}
	if onCPU, said := n.attrs["is_cpu_op"]; said {
		return onCPU.number == 0
	}
	return !strings.HasPrefix(n.name, "c10d::") && !strings.HasPrefix(n.name, "nccl:") // PyTorch's wrappers
}

// op returns what a node communicates. If that cannot be checked, the node is read as
// compute, and the doubt says why.
func (j *job) op(n *node) (op graph.Op, doubt finding.Cause) {
	if !n.communicates() {
		if n.hidesCollective() {
			return graph.Op{}, finding.NodeMayCommunicate{}
		}
		return graph.Op{}, nil
	}
	g := j.groups[n.groupName()]
	op = graph.Op{Group: g.id, Root: graph.NoRank}
	if n.typ == typeCollective {
		kind := n.attrs["comm_type"].number
		if kind < 0 || kind >= int64(len(kinds)) {
			return graph.Op{}, finding.UnknownCommType{CommType: kind}
		}
		op.Kind = kinds[kind]
		j.rooted = j.rooted || op.Kind.Rooted()
	} else {
		op.Kind = graph.Send
		peer, known := n.attrs["comm_dst"]
		if n.typ == typeRecv {
			op.Kind = graph.Recv
			peer, known = n.attrs["comm_src"]
		}
		if _, member := slices.BinarySearch(g.ranks, int(peer.number)); !known || !member || j.alone() {
			return graph.Op{}, finding.TransferLeftOut{}
		}
		// The two ends have different names, so those cannot pair them.
		op.Peer, op.Key = int(peer.number), "tag "+cmp.Or(n.attrs["comm_tag"].text, "0")
	}
	// Members may differ in what they give to an all-to-all, and a root in what it holds.
	uneven := op.Kind == graph.AllToAll || op.Kind == graph.Gather || op.Kind == graph.Scatter
	if size, ok := n.attrs["comm_size"]; ok && size.number >= 0 && (!uneven || j.alone()) {
		op.DType, op.Shape = tensor.Uint8, tensor.Shape{size.number}
	}
	return op, nil
}
