package schedule_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"pgregory.net/rapid"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/tensor"
)

// A sample is a random job, with what is needed to make it a graph.
type sample struct {
	job
	ranks int
	spmd  bool // nodes holds rank 0's graph, which every rank runs
}

// features say what a sample may hold.
type features struct{ transfers, async, crossRank, branches, spmd bool }

type generator struct {
	*rand.Rand
	features
	sample
	density float64
}

func samples(f features) *rapid.Generator[sample] {
	return rapid.Custom(func(t *rapid.T) sample {
		g := &generator{Rand: rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0)), features: f}
		g.model = rapid.SampledFrom([]string{"device", "exclusive", "group"}).Draw(t, "model")
		g.ranks, g.sample.spmd = 2+g.IntN(2), f.spmd
		g.density = []float64{0.3, 0.7, 1}[g.IntN(3)]
		g.generate(2 + g.IntN(3))
		return g.sample
	})
}

func (g *generator) chance(p float64) bool { return g.Float64() < p }

func (g *generator) generate(instances int) {
	// The oracle's states multiply with the ranks, and faster with async ops.
	if instances == 2 {
		g.ranks += g.IntN(2)
	} else if instances == 4 && g.async && g.ranks > 2 && !g.transfers {
		instances--
	}
	g.groups = [][]int{g.Perm(g.ranks)}
	for range g.IntN(4) {
		g.groups = append(g.groups, g.Perm(g.ranks)[:2])
	}
	own := make([][]node, g.ranks)
	for i := range instances {
		n := node{name: fmt.Sprint("c", i), key: fmt.Sprint("c", i), op: "allreduce", size: 4, group: g.IntN(len(g.groups))}
		if g.branches {
			n.arm = g.IntN(3)
		}
		members := g.groups[n.group]
		if g.features.spmd {
			members = []int{0}
		} else if g.transfers && g.chance(0.45) {
			n.group, n.op, members = 0, "send", g.Perm(g.ranks)[:2]
		}
		for k, rank := range members {
			if n.rank = rank; n.op != "allreduce" {
				n.op, n.peer = []string{"send", "recv"}[k], members[1-k]
			}
			member := n
			if g.chance(0.005) {
				member.size++
			}
			if !g.chance(0.005) {
				own[rank] = append(own[rank], member)
			}
		}
	}
	for rank, ops := range own {
		if g.chance(0.2) {
			g.Shuffle(len(ops), func(i, j int) { ops[i], ops[j] = ops[j], ops[i] })
		}
		g.link(rank, ops)
	}
	if g.crossRank && len(g.nodes) > 0 {
		for range g.IntN(3) {
			from, to := g.IntN(len(g.nodes)), g.IntN(len(g.nodes))
			if g.nodes[from].rank < g.nodes[to].rank {
				g.nodes[to].after = append(g.nodes[to].after, from)
			}
		}
	}
}

func (g *generator) add(n node) int {
	g.nodes = append(g.nodes, n)
	return len(g.nodes) - 1
}

func (g *generator) some(from []int) []int {
	return slices.DeleteFunc(slices.Clone(from), func(int) bool { return !g.chance(g.density) })
}

// link adds a rank's ops, with the conditional where the first of its ops stands.
func (g *generator) link(rank int, ops []node) {
	split := slices.IndexFunc(ops, func(n node) bool { return n.arm != 0 })
	if split < 0 {
		g.chain(nil, nil, ops)
		return
	}
	only := func(arm int) []node {
		return slices.DeleteFunc(slices.Clone(ops[split:]), func(n node) bool { return n.arm != arm })
	}
	earlier := g.chain(nil, nil, ops[:split])
	enter := g.add(node{name: "enter", rank: rank, after: g.some(earlier)})
	value, exit := node{name: "value", rank: rank}, node{name: "exit", rank: rank}
	for arm := 1; arm <= 2; arm++ {
		pivot := g.add(node{name: fmt.Sprint("pivot", arm), rank: rank, arm: arm, after: []int{enter}})
		inner := g.chain(earlier, []int{pivot}, only(arm))[len(earlier):]
		end := func(name string) int {
			return g.add(node{name: fmt.Sprint(name, arm), rank: rank, arm: arm, after: append(g.some(inner), pivot)})
		}
		value.after, exit.after = append(value.after, end("result")), append(exit.after, end("return"))
	}
	g.chain(append(earlier, g.add(value), g.add(exit)), nil, only(0))
}

// chain adds ops that each follow some of those before, and returns them all.
func (g *generator) chain(earlier, always []int, ops []node) []int {
	earlier = slices.Clone(earlier)
	for len(ops) > 0 {
		launch, first := ops[:1], ops[0]
		if g.transfers && len(ops) > 1 && ops[1].group == first.group && g.chance(0.4) {
			launch = ops[:2]
		}
		ops = ops[len(launch):]
		async, added := g.async && g.chance(0.5), []int(nil)
		for _, n := range launch {
			if n.after, n.async = append(g.some(earlier), always...), async; len(launch) > 1 {
				n.batch = len(ops) + 1 + 10*n.arm + 100*len(earlier)
			}
			if g.chance(0.3) {
				n.after = []int{g.add(node{name: "make_" + n.name, rank: n.rank, arm: n.arm, after: n.after})}
			}
			added = append(added, g.add(n))
		}
		if earlier = append(earlier, added...); async {
			done := g.add(node{name: "wait_" + first.name, rank: first.rank, arm: first.arm})
			for _, i := range added {
				g.nodes[i].done = done + 1
			}
			if g.chance(0.5) {
				earlier = append(earlier, done)
			}
		}
	}
	return earlier
}

// listing returns the nodes in a random order in which batches keep theirs.
func (s sample) listing(random *rand.Rand) []int {
	order := random.Perm(len(s.nodes))
	for i := range s.nodes {
		if ops := s.launch(i); len(ops) > 1 && ops[0] == i {
			if a, b := slices.Index(order, ops[0]), slices.Index(order, ops[1]); a > b {
				order[a], order[b] = order[b], order[a]
			}
		}
	}
	return order
}

// build makes the graph in which node order[id] has that ID.
func (s sample) build(order []int) (*graph.Graph, error) {
	var b graph.Builder
	b.SetTraits(graph.Traits{SPMD: s.spmd})
	for i, ranks := range s.groups {
		b.AddGroup(graph.Group{Name: fmt.Sprint("g", i), Ranks: ranks})
	}
	id := func(i int) graph.NodeID { return graph.NodeID(slices.Index(order, i)) }
	scopes := make([][3]graph.ScopeID, s.ranks)
	for rank := range scopes {
		named := func(name string) graph.NodeID {
			return id(slices.IndexFunc(s.nodes, func(n node) bool { return n.rank == rank && n.name == name }))
		}
		if named("enter") == graph.None {
			continue
		}
		cond := b.AddScope(graph.Scope{Kind: graph.Cond, Name: "cond"})
		b.SetPorts(cond, graph.Ports{Enter: named("enter"), Return: graph.None, Exit: named("exit")})
		for arm := 1; arm <= 2; arm++ {
			scopes[rank][arm] = b.AddScope(graph.Scope{Kind: graph.Branch, Parent: cond})
			b.SetPorts(scopes[rank][arm], graph.Ports{Enter: graph.None, Return: named(fmt.Sprint("return", arm)), Exit: graph.None})
		}
	}
	for _, i := range order {
		n := s.nodes[i]
		kind, _ := graph.ParseKind(n.op)
		// Few distinct costs make many ties, which the listing must not decide.
		cost := time.Duration((i*i+i/3+len(s.nodes))%4) * time.Millisecond
		b.AddOp(graph.Node{Name: n.name, Rank: n.rank, Scope: scopes[n.rank][n.arm], Cost: cost, HasCost: true}, graph.Op{
			Kind: kind, Group: graph.GroupID(n.group), Key: n.key, Peer: n.peer, Batch: n.batch,
			DType: tensor.Float32, Shape: tensor.Shape{int64(n.size)},
		})
	}
	for i, n := range s.nodes {
		for _, before := range n.after {
			b.AddEdge(id(before), id(i), graph.Data)
		}
		if n.done != 0 {
			b.SetDone(id(i), id(n.done-1))
		}
	}
	return b.Build()
}

// patched returns the sample with a patch's edges.
func (s sample) patched(order []int, p graph.Patch) sample {
	s.nodes = slices.Clone(s.nodes)
	for _, e := range p {
		to := &s.nodes[order[e.To]]
		to.after = append(slices.Clip(to.after), order[e.From])
	}
	return s
}

// whole returns the job of all ranks. A node's copy on rank r of an SPMD
// sample has its index plus r times the number of nodes.
func (s sample) whole() job {
	if !s.spmd {
		return s.job
	}
	j := job{model: s.model, groups: s.groups}
	for rank := range s.ranks {
		base := len(j.nodes)
		for _, n := range s.nodes {
			n.rank, n.after = rank, slices.Clone(n.after)
			for k := range n.after {
				n.after[k] += base
			}
			if n.done != 0 {
				n.done += base
			}
			if !slices.Contains(s.groups[n.group], rank) {
				n.op = ""
			}
			j.nodes = append(j.nodes, n)
		}
	}
	return j
}
