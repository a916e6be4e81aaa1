// Package chakra reads Chakra execution traces, and writes edges into them.
// A trace is one rank's: protobuf messages, each after its length.
package chakra

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// Format reads the traces of all ranks, or one that every rank runs.
var Format = format.Format{Name: "Chakra execution trace", Sniff: sniff, Read: read}

// A job is the traces of all ranks, on their way into a graph.
type job struct {
	graph.Builder
	opts   format.Options
	traces []*trace
	starts []graph.NodeID // of each trace's nodes
	groups map[string]*group
	names  []string // of the groups that the traces list or use
	noted  map[string]bool
	absent error // the ranks that left no trace
}

func read(files []format.File, opts format.Options) (*format.Document, error) {
	j := &job{opts: opts, traces: make([]*trace, len(files)), groups: map[string]*group{}, noted: map[string]bool{}}
	err := format.Each(len(files), opts.Progress, func(i int) (err error) {
		j.traces[i], err = parse(&files[i])
		return err
	})
	if err != nil {
		return nil, err
	}
	j.SetTraits(graph.Traits{SPMD: j.alone(), Lone: j.alone()})
	j.AddNote(graph.Extent, format.Recorded)
	j.addGroups()
	for _, t := range j.traces {
		if err := j.addTrace(t); err != nil {
			return nil, err
		}
	}
	if err := j.addSteps(); err != nil {
		return nil, err
	}
	g, err := j.Build()
	if err != nil {
		return nil, err
	}
	return &format.Document{Graph: g, Edits: j.edits, Groups: j.names, Incomplete: j.absent}, nil
}

func (j *job) alone() bool { return len(j.traces) == 1 }

// note adds the first note of each topic.
func (j *job) note(kind graph.NoteKind, topic string, args ...any) {
	if !j.noted[topic] {
		j.noted[topic] = true
		j.AddNote(kind, fmt.Sprintf(topic, args...))
	}
}

func (j *job) addTrace(t *trace) error {
	start := graph.NodeID(j.Len())
	j.starts = append(j.starts, start)
	ids, uses := make(map[uint64]graph.NodeID, len(t.nodes)), map[string]int{}
	for i := range t.nodes {
		n := &t.nodes[i]
		if _, ok := ids[n.id]; ok {
			return t.file.ErrorAtByte(n.prefix, "there is already a node with id %d", n.id)
		}
		ids[n.id] = start + graph.NodeID(i)
		uses[n.name]++
	}
	for i := range t.nodes {
		n := &t.nodes[i]
		op := j.op(t, n)
		node := graph.Node{
			Name: n.name, Type: typeNames[n.typ%uint64(len(typeNames))], Rank: t.file.Rank, DType: op.DType, Shape: op.Shape,
			Cost: time.Duration(min(n.micros, math.MaxInt64/1000)) * time.Microsecond,
			Pos:  graph.Pos{File: t.file.Name, Offset: n.prefix},
		}
		// Without targets all of a trace runs, so no edge can add a change of state.
		node.Effect = len(j.opts.Targets) > 0 && n.typ == typeStore
		// A generated trace leaves a collective's duration to the simulator.
		node.HasCost = n.micros > 0 || op.Kind == graph.Compute
		if n.name == "" || uses[n.name] > 1 && j.alone() { // between ranks, ids need not agree
			node.Name += "#" + strconv.FormatUint(n.id, 10)
		}
		id := j.AddOp(node, op)
		for _, dep := range n.deps {
			if from, ok := ids[dep]; ok {
				j.AddEdge(from, id, graph.Data)
			} else {
				j.note(graph.Doubt, "%v: node %s depends on id %d, which the file lacks; it may be cut short", node.Pos, text.Name(node.Name), dep)
			}
		}
	}
	return nil
}

// addSteps finds each target on every rank, by its name or its id.
func (j *job) addSteps() error {
	for _, targets := range j.opts.Targets {
		var step []graph.NodeID
		for _, target := range targets {
			before := len(step)
			for r, t := range j.traces {
				for i, n := range t.nodes {
					if id := strconv.FormatUint(n.id, 10); target == n.name || target == id || target == n.name+"#"+id {
						step = append(step, j.starts[r]+graph.NodeID(i))
					}
				}
			}
			if len(step) == before {
				return fmt.Errorf("no node has the name or id %q", target)
			}
		}
		j.AddStep(strings.Join(targets, ","), step...)
	}
	return nil
}

func (j *job) edits(p graph.Patch) ([][]format.Edit, error) {
	locate := func(id graph.NodeID) (int, *node) {
		after, _ := slices.BinarySearch(j.starts, id+1)
		return after - 1, &j.traces[after-1].nodes[id-j.starts[after-1]]
	}
	added := map[graph.NodeID][]uint64{}
	for _, e := range p {
		file, from := locate(e.From)
		if other, _ := locate(e.To); other != file {
			return nil, errors.New("a Chakra trace cannot hold an edge from another rank")
		}
		added[e.To] = append(added[e.To], from.id)
	}
	edits := make([][]format.Edit, len(j.traces))
	for _, id := range slices.Sorted(maps.Keys(added)) {
		file, n := locate(id)
		edits[file] = append(edits[file], n.edits(added[id])...)
	}
	return edits, nil
}
