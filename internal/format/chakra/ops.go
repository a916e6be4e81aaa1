package chakra

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/text"
	"github.com/lockstep-sched/lockstep/tensor"
)

// kinds is indexed by comm_type.
var kinds = []graph.Kind{
	graph.AllReduce, graph.Reduce, graph.AllGather, graph.Gather, graph.Scatter,
	graph.Broadcast, graph.AllToAll, graph.ReduceScatter, graph.ReduceScatter, graph.Barrier,
}

// world names the group of the nodes that name none.
const world = "world"

type group struct {
	id    graph.GroupID
	ranks []int // sorted
}

func (n *node) groupName() string {
	if name := n.attrs["pg_name"].text; name != "" {
		return name
	}
	return world
}

// communicates leaves out the CPU calls that wrap a collective's kernel, which
// have the type of a collective but no comm_type.
func (n *node) communicates() bool {
	_, typed := n.attrs["comm_type"]
	return n.typ == typeSend || n.typ == typeRecv || typed
}

// listedGroups reads the groups that PyTorch lists in a node of its own, as JSON
// inside a Python list. An empty list of ranks means all.
func (t *trace) listedGroups(groups map[string][]int, size *int) {
	for _, n := range t.nodes {
		start := strings.Index(n.inputs, `[{"`)
		if start < 0 || !strings.Contains(n.name, "process_group:init") {
			continue
		}
		var listed []struct {
			Name  string `json:"pg_name"`
			Ranks []int  `json:"ranks"`
			Size  int    `json:"group_size"`
		}
		if json.NewDecoder(strings.NewReader(n.inputs[start:])).Decode(&listed) != nil {
			continue // the members are then inferred, and the report says so
		}
		for _, g := range listed {
			if groups[g.Name] = g.Ranks; len(g.Ranks) == 0 && g.Size <= maxRanks {
				*size = max(*size, g.Size)
			}
		}
	}
}

// maxRanks bounds a world whose size is only a number in a file.
const maxRanks = 1 << 17

// addGroups takes each group's members from the user, or else from the traces'
// own lists, or else from who uses it.
func (j *job) addGroups() {
	listed, users, size := map[string][]int{world: nil}, map[string][]int{}, 0
	var given []int
	for _, t := range j.traces {
		t.listedGroups(listed, &size)
		given = append(given, t.file.Rank)
		used := map[string]bool{}
		for i := range t.nodes {
			if n := &t.nodes[i]; n.communicates() {
				used[n.groupName()] = true
			}
		}
		for name := range used {
			users[name] = append(users[name], t.file.Rank)
		}
	}
	maps.Copy(listed, j.opts.Groups)
	var everyone []int
	for rank := range max(size, min(given[len(given)-1]+1, maxRanks), 2) {
		everyone = append(everyone, rank)
	}
	for _, name := range slices.SortedFunc(maps.Keys(users), text.Compare) {
		ranks, known := listed[name]
		switch {
		case len(ranks) > 0:
		case j.alone() && (!known || size == 0):
			ranks = everyone
			j.note(graph.Assumption, "each group whose members the trace does not list is %s; --group NAME=RANKS gives others", text.Ranks(ranks))
		case known:
			if ranks = everyone; size == 0 {
				j.note(graph.Assumption, "the job has no rank past %d; the traces do not list group %q, but --group NAME=RANKS can", len(ranks)-1, name)
			}
		default:
			ranks = users[name]
			j.note(graph.Assumption, "the members of a group that the traces do not list, such as %q, are the ranks that use it; --group NAME=RANKS gives others", name)
		}
		if ranks = slices.Compact(slices.Sorted(slices.Values(ranks))); !j.alone() {
			ranks = j.present(ranks, given, users[name])
		}
		j.groups[name] = &group{j.AddGroup(graph.Group{Name: name, Ranks: ranks, ReusesKeys: true}), ranks}
	}
}

// present keeps the members that have a trace.
func (j *job) present(members, given, users []int) (present []int) {
	var absent []int
	for _, rank := range members {
		if _, ok := slices.BinarySearch(given, rank); ok {
			present = append(present, rank)
		} else {
			absent = append(absent, rank)
		}
	}
	if absent != nil {
		j.note(graph.Doubt, "there is no trace of %s, so only the others were compared", text.Ranks(absent))
	}
	if present == nil {
		return users
	}
	return present
}

// op returns what a node communicates, if that can be checked.
func (j *job) op(t *trace, n *node) graph.Op {
	at := graph.Pos{File: t.file.Name, Offset: n.prefix}
	if !n.communicates() {
		if onCPU, said := n.attrs["is_cpu_op"]; said && onCPU.number == 0 {
			j.note(graph.Doubt, "%v: node %s was left out, since it is a collective's kernel but has no comm_type", at, text.Name(n.name))
		}
		return graph.Op{}
	}
	g := j.groups[n.groupName()]
	op := graph.Op{Group: g.id, Root: graph.NoRank}
	if n.typ == typeCollective {
		kind := n.attrs["comm_type"].number
		if kind < 0 || kind >= int64(len(kinds)) {
			j.note(graph.Doubt, "%v: node %s has comm_type %d, which is not known", at, text.Name(n.name), kind)
			return graph.Op{}
		}
		if op.Kind = kinds[kind]; op.Kind.Rooted() && !j.alone() {
			j.note(graph.Assumption, "ranks agree on roots, which traces do not record")
		}
	} else {
		peer, known := n.attrs["comm_dst"]
		if op.Kind = graph.Send; n.typ == typeRecv {
			op.Kind = graph.Recv
			peer, known = n.attrs["comm_src"]
		}
		if _, member := slices.BinarySearch(g.ranks, int(peer.number)); !known || !member || j.alone() {
			j.note(graph.Doubt, "%v: node %s was left out, since a transfer needs comm_src or comm_dst, and the trace of that rank", at, text.Name(n.name))
			return graph.Op{}
		}
		// The two ends have different names, so those cannot pair them.
		op.Peer, op.Key = int(peer.number), "tag "+cmp.Or(n.attrs["comm_tag"].text, "0")
	}
	// Members may differ in what they give to an all-to-all, and a root in what it holds.
	uneven := op.Kind == graph.AllToAll || op.Kind == graph.Gather || op.Kind == graph.Scatter
	if size, ok := n.attrs["comm_size"]; ok && size.number >= 0 && (!uneven || j.alone()) {
		op.DType, op.Shape = tensor.Uint8, tensor.Shape{size.number}
	}
	return op
}
