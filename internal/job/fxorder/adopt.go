package fxorder

import (
	"encoding/json"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
)

// A Recompile is a new graph of a function, with the versions that the ranks have agreed on.
// Each rank recompiles by itself, so a new graph takes an agreed order if it can.
type Recompile struct {
	Graph    json.RawMessage `json:"graph"`
	Versions []Version       `json:"versions"`
	// Movable is set if the graph's nodes may move without a meeting.
	Movable bool `json:"movable"`
}

// A Version is a graph whose nodes are in the order that a meeting gave them.
type Version struct {
	Graph json.RawMessage `json:"graph"`
	// Replaceable is set if the new graph may run in its place.
	Replaceable bool `json:"replaceable"`
}

// An Adoption says whose order a new graph takes.
type Adoption struct {
	// Version indexes the versions. It is nil if the ranks must meet.
	Version *int `json:"version"`
	// Part holds the edges that give the graph that order. They are none if it has it already.
	Part
	// Departs is set if some version has collectives of the graph in another order.
	Departs bool `json:"departs"`
}

// Adopt looks for a version with the same collectives as a new graph. It prefers one that
// is in the same order already.
func Adopt(r Recompile) (*Adoption, error) {
	g, err := read(r.Graph, false)
	if err != nil {
		return nil, err
	}
	a := &Adoption{Part: g.part([]Edge{})}
	ids := map[string]graph.NodeID{}
	for id, name := range g.names {
		ids[name] = graph.NodeID(id)
	}
	for i, v := range r.Versions {
		model, err := read(v.Graph, false)
		if err != nil {
			return nil, err
		}
		var order []graph.NodeID // the collectives that both have, as the model orders them
		hidden := false
		for at, name := range model.names {
			if id, ok := ids[name]; ok {
				order = append(order, id)
				hidden = hidden || opaqueBetween(g.extras[id].Opaque, model.extras[at].Opaque) != ""
			}
		}
		inOrder := slices.IsSortedFunc(order, func(x, y graph.NodeID) int { return int(g.launch[x] - g.launch[y]) })
		a.Departs = a.Departs || !inOrder
		switch {
		case !v.Replaceable || len(order) != g.Len() || len(order) != model.Len():
		case inOrder && (a.Version == nil || len(a.Edges) > 0):
			a.Version, a.Edges = &i, []Edge{}
		case a.Version == nil && r.Movable && !hidden && g.allows(order):
			a.Version, a.Edges = &i, g.chain(order)
		}
	}
	return a, nil
}

// allows reports whether an order of all the collectives keeps each batch together, and
// each collective after those that it must follow.
func (g *fxGraph) allows(order []graph.NodeID) bool {
	launched := make([]bool, g.Len())
	for i, id := range order {
		if launched[g.launch[id]] && g.launch[id] != g.launch[order[i-1]] {
			return false
		}
		for from := range g.Inputs(id) {
			if !launched[g.launch[from]] {
				return false
			}
		}
		launched[g.launch[id]] = true
	}
	return true
}

// chain returns the edges that put collectives into an order.
func (g *fxGraph) chain(order []graph.NodeID) (edges []Edge) {
	for i := 1; i < len(order); i++ {
		if edge := g.edge(order[i-1], order[i]); edge[0] != edge[1] {
			edges = append(edges, edge)
		}
	}
	return edges
}
