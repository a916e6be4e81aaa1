package schedule

import (
	"cmp"
	"slices"

	"github.com/lockstep-sched/lockstep/internal/model/dag"
	"github.com/lockstep-sched/lockstep/internal/model/program"
)

// A contraction is the graph with the nodes that must happen together made one
// vertex. Sorting it gives every rank its place in one order of the whole job.
type contraction struct {
	*dag.Graph
	vertex []int32 // by node
	sorted []int32
	// lead is the instance by which a vertex is ranked, or -1 for compute.
	lead []int32
}

// contract merges the members of each instance that join accepts, and then
// whatever cycles that makes. Such a cycle need not be a deadlock: a batch that
// sends and receives runs fine against a peer that does one and then the other.
func (a *analysis) contract(join func(instance int32) bool, dones bool) *contraction {
	sets := dag.NewSets(a.Next.Len())
	for i := range int32(len(a.Instances)) {
		if members := a.Members(i); join(i) {
			first := a.Launches[a.Ops[members[0]].Launch].Node
			for _, op := range members {
				launch := a.Ops[op].Launch
				sets.Union(first, a.Launches[launch].Node)
				if dones {
					a.Dones(launch, func(done int32) { sets.Union(first, done) })
				}
			}
		}
	}
	vertex, n := sets.Number()
	if n == len(vertex) {
		return &contraction{Graph: a.Next, vertex: vertex, sorted: a.Order}
	}
	return condense(a.Next.Quotient(vertex, n), vertex)
}

// condense merges the cycles of g, and updates the map into it.
func condense(g *dag.Graph, vertex []int32) *contraction {
	sorted, ok := g.Sort()
	if !ok {
		component, n := g.Components()
		for i, v := range vertex {
			vertex[i] = component[v]
		}
		g = g.Quotient(component, n)
		sorted, _ = g.Sort()
	}
	return &contraction{Graph: g, vertex: vertex, sorted: sorted}
}

// A ranking is a policy's view of the instances. It only sets priority among
// vertices that are ready, so no policy can make an order unsafe.
type ranking struct {
	*analysis
	needs   []need // by instance; nil if all are needed alike
	byDepth bool
	place   []int32 // by instance: where a simulation put it, or nil
}

// A need counts the steps that run an op, and those of them that cannot prune it.
type need struct {
	runs, keeps int32
	tier        tier
}

func (n need) compare(m need) int {
	return cmp.Or(cmp.Compare(n.runs, m.runs), slices.Compare(m.tier[:], n.tier[:]), cmp.Compare(n.keeps, m.keeps))
}

// urgency puts first what more steps need. An edge the other way would make a
// step run more: one that it does not run at all, or one that it could prune.
func (r *ranking) urgency(i, j int32) int {
	if r.needs == nil {
		return 0
	}
	return r.needs[j].compare(r.needs[i])
}

func (r *ranking) compare(i, j int32) int {
	if c := r.urgency(i, j); c != 0 {
		return c
	}
	if r.place != nil {
		return cmp.Compare(r.place[i], r.place[j])
	}
	return r.compareInstances(i, j)
}

// offer makes an instance a vertex's lead if it ranks before the present one.
func (r *ranking) offer(lead *int32, instance int32) {
	if *lead < 0 || instance >= 0 && r.compare(instance, *lead) < 0 {
		*lead = instance
	}
}

// byLead compares the vertices of c that have a lead.
func (r *ranking) byLead(c *contraction) func(u, v int32) int {
	var depth []int32
	if r.byDepth {
		depth = c.Depths(c.sorted)
	}
	return func(u, v int32) int {
		if depth != nil && depth[u] != depth[v] && r.urgency(c.lead[u], c.lead[v]) == 0 {
			return cmp.Compare(depth[u], depth[v])
		}
		return r.compare(c.lead[u], c.lead[v])
	}
}

// order returns one topological order of all the nodes of an acyclic program.
// Where the ranks can agree on an order, it is almost always such a one.
func (a *analysis) order(opts Options, d *demand) []int32 {
	return a.orderBy(&ranking{analysis: a, byDepth: opts.Policy != Key}, d)
}

func (a *analysis) orderBy(r *ranking, d *demand) []int32 {
	if d != nil || a.keeps != nil || a.tiers != nil {
		r.needs = make([]need, len(a.Instances))
		for _, op := range a.Ops {
			n := &r.needs[op.Instance]
			n.runs = max(n.runs, d.count(int32(op.Node)))
			if a.keeps != nil {
				n.keeps = max(n.keeps, a.keeps[op.Node])
			}
			if a.tiers != nil {
				n.tier = a.tiers[op.Instance]
			}
		}
	}
	c := a.contract(func(int32) bool { return true }, a.Model == program.Exclusive && a.Async)
	c.lead = dag.Filled(c.Len(), -1)
	for i := range int32(len(a.Instances)) {
		r.offer(&c.lead[c.vertex[a.Launches[a.Ops[a.Members(i)[0]].Launch].Node]], i)
	}
	if a.Scoped() {
		return a.unfold(c, a.sortScopes(c, r))
	}
	return a.unfold(c, c.SortBy(func(v int32) bool { return c.lead[v] >= 0 }, r.byLead(c)))
}

// unfold turns an order of vertices into one of nodes. Within a vertex it
// follows the graph's edges: compute first, then what batches list first, then
// by key and rank.
func (a *analysis) unfold(c *contraction, vertices []int32) []int32 {
	if c.Graph == a.Next {
		return vertices
	}
	nodes := dag.Buckets(c.Len(), len(c.vertex), func(node int32) int32 { return c.vertex[node] })
	listed := make([]int32, len(a.Instances))
	for _, op := range a.Ops {
		if op.After >= 0 {
			listed[op.Instance] = max(listed[op.Instance], listed[a.Ops[op.After].Instance]+1)
		}
	}
	ready := dag.Heap[int32]{Compare: func(x, y int32) int {
		opX, opY := a.Launches[x].First, a.Launches[y].First
		if i, j := a.Ops[opX].Instance, a.Ops[opY].Instance; i != j {
			return cmp.Or(cmp.Compare(listed[i], listed[j]), a.compareInstances(i, j))
		}
		if c := cmp.Compare(a.RankOf(opX), a.RankOf(opY)); c != 0 {
			return c
		}
		return cmp.Compare(a.Graph.Op(a.Ops[opX].Node).Kind, a.Graph.Op(a.Ops[opY].Node).Kind)
	}}
	inside := make([]int32, len(c.vertex))
	a.Next.Edges(func(from, to int32) {
		if c.vertex[from] == c.vertex[to] {
			inside[to]++
		}
	})
	order := make([]int32, 0, len(c.vertex))
	release := func(node int32) {
		if launch := a.starts(node); launch >= 0 {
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
				order = append(order, a.Launches[ready.Pop()].Node)
			}
			for _, to := range a.Next.Out(order[next]) {
				if c.vertex[to] == v {
					if inside[to]--; inside[to] == 0 {
						release(to)
					}
				}
			}
		}
	}
	return order
}
