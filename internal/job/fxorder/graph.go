// Package fxorder orders the collectives of PyTorch's fx graphs, for the Python package.
//
// Python describes one rank's graph in lockstep JSON, with a node for each collective in
// the order in which they are written. A node's "inputs" are the nearest collectives whose
// results it uses, and its "after" those that the graph's effects keep before it. This
// package matches the ranks' collectives, and says which edges each rank must add.
package fxorder

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/graph/graphfile"
	"github.com/lockstep-sched/lockstep/tensor"
)

// extras are the fields that a description's node has beyond those of lockstep JSON.
type extras struct {
	// Tagged is the user's name for it, which stands in for its operand.
	Tagged *string `json:"tagged"`
	// Tag is PyTorch's number for a send and its receive.
	Tag int `json:"tag"`
	// Tensors take the place of "dtype" and "shape" in a collective that moves several.
	Tensors []struct {
		DType tensor.DType `json:"dtype"`
		Shape []*int64     `json:"shape"`
	} `json:"tensors"`
	// Opaque says where it stands among the calls that may hide collectives. For each
	// callee it counts the calls before it, and those in the whole graph.
	Opaque map[string][2]int `json:"opaque"`

	// These two are lockstep JSON's, and are needed before the rest can be read.
	Group string `json:"group"`
	Root  int    `json:"root"`
}

// An fxGraph is one rank's collectives. Its nodes are in the order in which they are written.
type fxGraph struct {
	*graph.Graph
	rank   int
	extras []extras // by node
	// These are by node too. See keys.go.
	keys, names []string
	sizedNames  bool // other sizes could change some name
	// launch holds the first node of each node's batch, whose name is that of the fx node.
	launch []graph.NodeID
}

// read reads a description. With no process group up it lists no members, so if alone is
// set, each group gets the fewest ranks that could race.
func read(description json.RawMessage, alone bool) (*fxGraph, error) {
	var file struct {
		Ranks []struct {
			Rank  int      `json:"rank"`
			Nodes []extras `json:"nodes"`
		} `json:"ranks"`
	}
	if err := json.Unmarshal(description, &file); err != nil {
		return nil, err
	}
	if len(file.Ranks) != 1 {
		return nil, errors.New("the description of an fx graph must list one rank")
	}
	g := &fxGraph{rank: file.Ranks[0].Rank, extras: file.Ranks[0].Nodes}
	var opts graphfile.Options
	if alone {
		opts.Groups = guessGroups(g.extras)
	}
	set, err := opts.Parse(fmt.Sprintf("the graph of rank %d", g.rank), description)
	if err != nil {
		return nil, err
	}
	g.Graph = set.Graph()
	if err := g.findLaunches(); err != nil {
		return nil, err
	}
	return g, g.identify()
}

func guessGroups(nodes []extras) map[string][]int {
	const mostRanks = 1 << 24 // the reader refuses a root beyond them
	everyone, groups := []int{0, 1}, map[string][]int{}
	for _, n := range nodes {
		for len(everyone) <= min(n.Root, mostRanks) {
			everyone = append(everyone, len(everyone))
		}
	}
	for _, n := range nodes {
		groups[n.Group] = everyone
	}
	return groups
}

// findLaunches also checks what the rest of this package relies on.
func (g *fxGraph) findLaunches() error {
	if g.Len() != len(g.extras) {
		return errors.New("the description of an fx graph lists its nodes twice")
	}
	for id := range graph.NodeID(g.Len()) {
		first := id
		if batch := g.Op(id).Batch; batch != 0 && id > 0 && g.Op(id-1).Batch == batch {
			first = g.launch[id-1]
		}
		g.launch = append(g.launch, first)
		if !g.Communicates(id) {
			return &graph.NodeError{Node: g.Node(id), Cause: "it is no collective"}
		}
		for from := range g.Inputs(id) {
			if from >= first {
				return &graph.NodeError{Node: g.Node(id), Cause: "it is listed before a node that it follows"}
			}
		}
	}
	return nil
}

func (g *fxGraph) groupOf(id graph.NodeID) graph.Group { return g.Groups()[g.Op(id).Group] }

// An Edge makes one fx node follow another. It holds their names.
type Edge [2]string

func (g *fxGraph) edge(from, to graph.NodeID) Edge {
	return Edge{g.Name(g.launch[from]), g.Name(g.launch[to])}
}

// opaqueBetween returns a callee that two graphs call equally often, but on different sides
// of a collective. It is empty if there is none.
func opaqueBetween(one, other map[string][2]int) string {
	var callees []string
	for callee, place := range one {
		if there, ok := other[callee]; ok && place != there && place[1] == there[1] {
			callees = append(callees, callee)
		}
	}
	if callees == nil {
		return ""
	}
	return slices.Min(callees)
}
