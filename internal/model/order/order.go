// Package order puts all the nodes of all the ranks into one order. It makes each
// instance one vertex, sorts those, and gives every rank its part. A plan forces
// that order, and a search for a failing run starts from it.
package order

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/lockstep-sched/lockstep/internal/model/dag"
	"github.com/lockstep-sched/lockstep/internal/model/program"
)

// A Priority chooses among the instances that are ready, so no priority can make an
// order unsafe. The zero Priority takes them wave by wave, and within a wave by key.
type Priority struct {
	// Urgency, if not nil, comes before all else. It is by instance.
	Urgency []Urgency
	// ByKey ignores the waves.
	ByKey bool
	// Place, if not nil, gives each instance its place, and stands in for waves and keys.
	Place []int32
}

// An Urgency says how early an instance must come, so that no step or output is
// made to run more.
type Urgency struct {
	// Runs counts the steps that run it, and Keeps those that cannot prune it.
	// More go first.
	Runs, Keeps int32
	// Tier orders instances by the feeds and updates that they depend on. Lower goes first.
	Tier [2]int32
}

// Of returns a topological order of all the nodes of an acyclic program. Where the
// ranks can agree on an order, it is almost always such a one.
func Of(p *program.Program, priority Priority) []program.NodeID {
	r := &ranking{p, priority, keyNumbers(p)}
	c := contractInstances(p, every, p.Model == program.Exclusive && p.Async)
	// A vertex is ranked by the first of its instances. Compute has none.
	leads := dag.Filled[program.InstanceID](c.Len(), program.None)
	for i := range program.InstanceID(len(p.Instances)) {
		r.offer(&leads[c.VertexOf[nodeOf(p, i)]], i)
	}
	if p.Scoped() {
		return unfold(p, c, r.sortScopes(c, leads))
	}
	wave := r.waves(c)
	return unfold(p, c, c.SortBy(r.rankOfLead(wave, leads), r.byLead(wave, leads)))
}

type ranking struct {
	*program.Program
	Priority
	numbers []uint32 // by instance: its key plus one, if that is a number; else 0
}

// keyNumbers spares the comparisons of TensorFlow's keys from fetching their text.
func keyNumbers(p *program.Program) []uint32 {
	numbers := make([]uint32, len(p.Instances))
	for i, instance := range p.Instances {
		if key := instance.Key; key != "" && key[0]-'0' <= 9 {
			if n, err := strconv.ParseUint(key, 10, 31); err == nil {
				numbers[i] = uint32(n) + 1
			}
		}
	}
	return numbers
}

func (r *ranking) byUrgency(i, j program.InstanceID) int {
	if r.Urgency == nil {
		return 0
	}
	x, y := r.Urgency[i], r.Urgency[j]
	return cmp.Or(cmp.Compare(y.Runs, x.Runs), slices.Compare(x.Tier[:], y.Tier[:]), cmp.Compare(y.Keeps, x.Keeps))
}

func (r *ranking) compare(i, j program.InstanceID) int {
	if r.Urgency != nil {
		if c := r.byUrgency(i, j); c != 0 {
			return c
		}
	}
	if r.Place != nil {
		return cmp.Compare(r.Place[i], r.Place[j])
	}
	if x, y := r.numbers[i], r.numbers[j]; x != y && x > 0 && y > 0 {
		return cmp.Compare(x, y)
	}
	return r.Program.ByKey(i, j)
}

// offer makes an instance the lead if it ranks before the present one.
func (r *ranking) offer(lead *program.InstanceID, i program.InstanceID) {
	if *lead == program.None || i != program.None && r.compare(i, *lead) < 0 {
		*lead = i
	}
}

// waves returns the wave of each vertex, or nil if the priority does not go by them.
func (r *ranking) waves(c *Contraction) []int32 {
	if r.Priority.ByKey || r.Place != nil {
		return nil
	}
	return c.Depths(c.Sorted)
}

// rankOfLead gives ranks that never contradict byLead.
func (r *ranking) rankOfLead(wave []int32, leads []program.InstanceID) func(dag.Vertex) dag.Rank {
	numbered := !slices.Contains(r.numbers, 0)
	return func(v dag.Vertex) dag.Rank {
		switch {
		case leads[v] == program.None:
			return dag.Unranked
		case r.Urgency != nil || r.Place != nil:
			return 1
		}
		rank := dag.Rank(1)
		if numbered {
			rank = dag.Rank(r.numbers[leads[v]])
		}
		if wave != nil {
			rank |= dag.Rank(wave[v]) << 32
		}
		return rank
	}
}

// byLead compares the vertices that have a lead.
func (r *ranking) byLead(wave []int32, leads []program.InstanceID) func(u, v dag.Vertex) int {
	return func(u, v dag.Vertex) int {
		if wave != nil && wave[u] != wave[v] && r.byUrgency(leads[u], leads[v]) == 0 {
			return cmp.Compare(wave[u], wave[v])
		}
		return r.compare(leads[u], leads[v])
	}
}

// unfold turns an order of vertices into one of nodes. Within a vertex it
// follows the graph's edges: compute first, then what batches list first, then
// by key and rank.
func unfold(p *program.Program, c *Contraction, vertices []dag.Vertex) []program.NodeID {
	if c.Len() == len(c.VertexOf) {
		return dag.Retype[program.NodeID](vertices) // nothing was merged
	}
	nodes := dag.Buckets(c.Len(), len(c.VertexOf), func(node program.NodeID) dag.Vertex { return c.VertexOf[node] })
	ready := dag.Heap[program.LaunchID]{Compare: withinVertex(p)}
	inside := make([]int32, len(c.VertexOf)) // by node: the edges that it waits for within its vertex
	p.Next.Edges(func(from, to program.NodeID) {
		if c.VertexOf[from] == c.VertexOf[to] {
			inside[to]++
		}
	})
	order := make([]program.NodeID, 0, len(c.VertexOf))
	release := func(node program.NodeID) {
		if launch := p.Starts(node); launch != program.None {
			ready.Push(launch)
		} else {
			order = append(order, node)
		}
	}
	for _, v := range vertices {
		next := len(order)
		for _, node := range nodes.Out(v) {
			if inside[node] == 0 {
				release(node)
			}
		}
		for ; next < len(order) || ready.Len() > 0; next++ {
			if next == len(order) {
				order = append(order, p.Launches[ready.Pop()].Node)
			}
			for _, to := range p.Next.Out(order[next]) {
				if c.VertexOf[to] != v {
					continue
				}
				inside[to]--
				if inside[to] == 0 {
					release(to)
				}
			}
		}
	}
	return order
}

func withinVertex(p *program.Program) func(x, y program.LaunchID) int {
	listed := make([]int32, len(p.Instances)) // how many others the batches list before it
	if p.Batched {
		// After the instances comes a vertex for the start of each turn.
		turn := func(first program.OpID) program.InstanceID { return program.InstanceID(len(p.Instances) + int(first)) }
		lists := dag.Build(len(p.Instances)+len(p.Ops), func(add func(from, to program.InstanceID)) {
			for _, op := range p.Ops {
				if op.After != program.None {
					add(p.Ops[op.After].Instance, op.Instance)
				}
			}
			for launch := range program.LaunchID(len(p.Launches)) {
				p.TurnEdges(launch,
					func(op, first program.OpID) { add(turn(first), p.Ops[op].Instance) },
					func(op, first program.OpID) { add(p.Ops[op].Instance, turn(first)) })
			}
		})
		sorted, _ := lists.Sort()
		listed = lists.Depths(sorted)
	}
	return func(x, y program.LaunchID) int {
		opX, opY := p.Launches[x].First, p.Launches[y].First
		if i, j := p.Ops[opX].Instance, p.Ops[opY].Instance; i != j {
			return cmp.Or(cmp.Compare(listed[i], listed[j]), p.ByKey(i, j))
		}
		if c := cmp.Compare(p.RankOf(opX), p.RankOf(opY)); c != 0 {
			return c
		}
		return cmp.Compare(p.Graph.Op(p.Ops[opX].Node).Kind, p.Graph.Op(p.Ops[opY].Node).Kind)
	}
}
