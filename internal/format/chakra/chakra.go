// Package chakra reads Chakra execution traces, and writes edges into them.
// A trace is one rank's: protobuf messages, each after its length.
package chakra

import (
	"errors"
	"maps"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
)

// Format reads the traces of all ranks, or one that every rank runs.
var Format = format.Format{Name: "Chakra execution trace", Sniff: sniff, Read: read}

// A job is the files of all ranks, on their way into a graph.
type job struct {
	graph.Builder
	opts   format.Options
	files  []*rankFile
	starts []graph.NodeID // of each file's nodes
	groups map[string]*group
	notes  format.Notes
	rooted bool // some collective has a root
}

func read(files []format.File, opts format.Options) (*format.Document, error) {
	j := &job{opts: opts, files: make([]*rankFile, len(files)), groups: map[string]*group{}}
	err := format.Each(len(files), opts.Progress, func(i int) (err error) {
		j.files[i], err = parse(&files[i])
		return err
	})
	if err != nil {
		return nil, err
	}
	j.SetTraits(graph.Traits{SPMD: j.alone(), Lone: j.alone()})
	j.notes.Add(finding.RecordedCalls{})
	groups, incomplete := j.addGroups()
	for _, f := range j.files {
		if err := j.addNodes(f); err != nil {
			return nil, err
		}
	}
	if j.rooted && !j.alone() {
		j.notes.Add(finding.Unrecorded{Source: finding.Chakra, Roots: true})
	}
	if err := format.AddSteps(&j.Builder, files, opts, j.find, j.nodeNames); err != nil {
		return nil, err
	}
	j.notes.Annotate(&j.Builder)
	g, err := j.Build()
	if err != nil {
		return nil, err
	}
	return &format.Document{Graph: g, Edits: j.edits, Groups: groups, Incomplete: incomplete}, nil
}

func (j *job) alone() bool { return len(j.files) == 1 }

func (j *job) addNodes(f *rankFile) error {
	start := graph.NodeID(j.Len())
	j.starts = append(j.starts, start)
	ids, uses := make(map[uint64]graph.NodeID, len(f.nodes)), map[string]int{}
	for i := range f.nodes {
		n := &f.nodes[i]
		if _, ok := ids[n.id]; ok {
			return f.file.ErrorAtByte(n.prefix, "there is already a node with id %d", n.id)
		}
		ids[n.id] = start + graph.NodeID(i)
		uses[n.name]++
	}
	for i := range f.nodes {
		n := &f.nodes[i]
		op, doubt := j.op(n)
		node := graph.Node{
			Name: n.name, Type: typeNames[n.typ%uint64(len(typeNames))], Rank: f.file.Rank,
			DType: op.DType, Shape: op.Shape,
			Cost: time.Duration(min(n.micros, math.MaxInt64/1000)) * time.Microsecond,
			Pos:  f.file.PosAtByte(n.prefix),
		}
		// Without targets all of a trace runs, so no edge can add a change of state.
		node.Effect = len(j.opts.Targets) > 0 && n.typ == typeStore
		// A generated trace leaves a collective's duration to the simulator.
		node.HasCost = n.micros > 0 || op.Kind == graph.Compute
		if n.name == "" || uses[n.name] > 1 && j.alone() { // between ranks, ids need not agree
			node.Name += "#" + strconv.FormatUint(n.id, 10)
		}
		id := j.AddOp(node, op)
		if doubt != nil {
			j.doubt(&node, doubt)
		}
		for _, dep := range n.deps {
			if from, ok := ids[dep]; ok {
				j.AddEdge(from, id, graph.Data)
			} else {
				j.doubt(&node, finding.DependencyMissing{ID: dep})
			}
		}
	}
	return nil
}

// doubt notes what was found on a node. It concerns every step, since the node's ops or edges are unknown.
func (j *job) doubt(n *graph.Node, cause finding.Cause) {
	j.notes.AddAt(finding.Site{Place: n.Pos, Node: n.Name}, cause)
}

// find finds a target on every rank, by its name or its id.
func (j *job) find(target string) (found []graph.NodeID) {
	for r, f := range j.files {
		for i, n := range f.nodes {
			if id := strconv.FormatUint(n.id, 10); target == n.name || target == id || target == n.name+"#"+id {
				found = append(found, j.starts[r]+graph.NodeID(i))
			}
		}
	}
	return found
}

func (j *job) nodeNames(yield func(string) bool) {
	for _, f := range j.files {
		for i := range f.nodes {
			if !yield(f.nodes[i].name) {
				return
			}
		}
	}
}

func (j *job) edits(p graph.Patch) ([][]format.Edit, error) {
	locate := func(id graph.NodeID) (int, *node) {
		after, _ := slices.BinarySearch(j.starts, id+1)
		return after - 1, &j.files[after-1].nodes[id-j.starts[after-1]]
	}
	added := map[graph.NodeID][]uint64{}
	for _, e := range p {
		file, from := locate(e.From)
		if other, _ := locate(e.To); other != file {
			return nil, errors.New("a Chakra trace cannot hold an edge from another rank")
		}
		added[e.To] = append(added[e.To], from.id)
	}
	edits := make([][]format.Edit, len(j.files))
	for _, id := range slices.Sorted(maps.Keys(added)) {
		file, n := locate(id)
		edits[file] = append(edits[file], n.edits(added[id])...)
	}
	return edits, nil
}
