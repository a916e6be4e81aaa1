package schedule_test

import (
	"fmt"
	"math/rand/v2"
	"slices"

	"pgregory.net/rapid"
)

// This file makes random sources. It first makes a script of what the ranks do
// together, and then lets each rank write its part, with edges of its own.

// features say what a sample may hold.
type features struct {
	transfers, async, crossRank, spmd bool

	blocks []string // the kinds of block; the first is always there
	waits  bool     // an async op has any number of nodes that wait for it
	shifts bool     // a loop hands its values on from one variable to the next
	wide   bool     // many ranks, which mostly talk along a tree

	weak, steps, trace bool
}

// A script is a list of instances and blocks.
type script struct{ statements []statement }

type statement struct {
	ops []node // of an instance

	kind, name string // of a block
	open       bool
	scripts    []*script
}

type generator struct {
	*rand.Rand
	features features
	source
	density   float64 // the chance that a node follows a given earlier one
	variables int     // how many values each block takes and gives
	named     int
	parents   []int // by rank, in a wide job
	weakLeft  int
	functions map[*script]int // the bodies that the rank at hand has written
}

func samples(f features) *rapid.Generator[source] {
	return rapid.Custom(func(t *rapid.T) source {
		model := rapid.SampledFrom([]string{"device", "exclusive", "group"}).Draw(t, "model")
		// Rapid favours small numbers, so that one alone would often come again.
		var seed uint64
		for _, part := range rapid.SliceOfN(rapid.Uint64(), 4, 4).Draw(t, "seed") {
			seed = seed*1_000_003 + part
		}
		return generate(f, model, seed)
	})
}

func generate(f features, model string, seed uint64) source {
	for random := rand.New(rand.NewPCG(seed, 0)); ; {
		g := &generator{Rand: random, features: f}
		g.source = source{job: job{model: model}, bodies: []body{{}}, spmd: f.spmd, trace: f.trace}
		if g.generate() {
			return g.source
		}
	}
}

func (g *generator) chance(p float64) bool { return g.Float64() < p }

func pick[T any](g *generator, from ...T) T { return from[g.IntN(len(from))] }

func (g *generator) some(from []int) []int {
	return slices.DeleteFunc(slices.Clone(from), func(int) bool { return !g.chance(g.density) })
}

func (g *generator) name(stem string) string {
	g.named++
	return fmt.Sprint(stem, g.named)
}

// generate reports whether the source has an op, and is small enough for the oracle.
func (g *generator) generate() bool {
	f, instances := g.features, 2+g.IntN(3)
	// The oracle's states multiply with the ranks, and faster with async ops.
	g.ranks = 2 + g.IntN(2)
	switch {
	case f.wide && f.async:
		g.ranks, instances = 4+g.IntN(2), 3+g.IntN(3)
	case f.wide:
		g.ranks, instances = 4+g.IntN(3), 4+g.IntN(5)
	case f.trace:
		g.ranks, instances = 2+g.IntN(3), 2+g.IntN(5)
	case slices.Contains(f.blocks, "loop") || slices.Contains(f.blocks, "call"):
		instances--
		if f.async && instances > 1 || f.shifts || instances == 3 {
			g.ranks = 2
		}
	case instances == 2 && f.blocks == nil:
		g.ranks += g.IntN(2)
	case instances == 4 && f.async && g.ranks > 2 && (!f.transfers || f.spmd):
		instances--
	}
	g.groups = [][]int{g.Perm(g.ranks)}
	for range g.IntN(4) {
		g.groups = append(g.groups, g.Perm(g.ranks)[:2])
	}
	for rank := range g.ranks {
		g.parents = append(g.parents, g.IntN(max(rank, 1)))
	}
	g.atomic, g.variables = !f.shifts && g.chance(0.25), 1+g.IntN(3)
	if f.shifts {
		g.variables = 4 + g.IntN(2)
	}
	top := g.script(instances)
	const mostExecutions = 90
	for g.iterations = 4; g.executions(top) > mostExecutions; g.iterations-- {
		if g.iterations == 3 {
			return false
		}
	}
	g.write(top)
	return slices.ContainsFunc(g.nodes, func(n node) bool { return n.op != "" })
}

// script scatters instances over the top level and a block or two, each of which gets one.
func (g *generator) script(instances int) *script {
	top := &script{}
	scripts := []*script{top}
	insert := func(into *script, s statement) {
		into.statements = slices.Insert(into.statements, g.IntN(len(into.statements)+1), s)
	}
	kinds := g.features.blocks
	if kinds != nil && !g.features.shifts {
		kinds = []string{kinds[0], pick(g, kinds...)}[:1+g.IntN(2)]
	}
	for k, kind := range kinds {
		b := statement{kind: kind, name: g.name(kind), scripts: []*script{{}}}
		if kind != "call" {
			b.scripts = append(b.scripts, &script{})
		}
		if kind == "cond" && !g.features.shifts && g.chance(0.15) {
			b.scripts = append(b.scripts, &script{})
		}
		b.open = kind == "cond" && !g.atomic && g.chance(0.4)
		// The last script is a loop's body, where more happens than in its test.
		into := pick(g, scripts[len(scripts)-1], pick(g, scripts...))
		if g.features.shifts {
			into = scripts[len(scripts)-1]
		}
		insert(into, b)
		if kind == "call" && g.chance(0.7) {
			b.name = g.name(kind)
			insert(pick(g, scripts...), b)
		}
		scripts = append(scripts, b.scripts...)
		if k == len(kinds)-1 || !g.features.shifts {
			insert(pick(g, scripts[len(scripts)-1], pick(g, b.scripts...)), g.instance())
			instances--
		}
	}
	for range instances {
		if g.features.shifts {
			insert(pick(g, top, top, pick(g, scripts...)), g.instance())
		} else {
			insert(pick(g, scripts...), g.instance())
		}
	}
	return top
}

// executions counts the ways in which the choices of a script can go.
func (g *generator) executions(s *script) int {
	product := 1
	for _, b := range s.statements {
		sum := 0
		if b.kind == "loop" {
			tests, bodies := g.executions(b.scripts[0]), g.executions(b.scripts[1])
			for range g.iterations + 1 {
				sum = tests * (1 + bodies*sum)
			}
		} else {
			for _, inner := range b.scripts {
				sum += g.executions(inner)
			}
		}
		product *= max(sum, 1)
	}
	return product
}

func (g *generator) instance() (s statement) {
	f, name := g.features, g.name("c")
	n := node{name: name, key: name, op: "allreduce", size: 4, group: g.IntN(len(g.groups))}
	members := g.groups[n.group]
	if f.transfers && g.chance(0.45) || f.wide && g.chance(0.8) {
		n.group, n.op, members = 0, "send", g.Perm(g.ranks)[:2]
		if f.wide && g.chance(0.8) {
			child := 1 + g.IntN(g.ranks-1)
			members = shuffled(g.Rand, []int{child, g.parents[child]})
		}
	}
	switch {
	case f.spmd && n.op == "send":
		// Some ranks hand on to the next, in a line or in a ring.
		ring := g.Perm(g.ranks)
		for k := range 1 + g.IntN(g.ranks) {
			n.pairs = append(n.pairs, [2]int{ring[k], ring[(k+1)%g.ranks]})
		}
		recv := n
		recv.op, recv.name = "recv", "from_"+name
		return statement{ops: shuffled(g.Rand, []node{n, recv})}
	case f.spmd:
		return statement{ops: []node{n}}
	}
	for k, rank := range members {
		member := n
		member.rank = rank
		if n.op != "allreduce" {
			member.op, member.peer = []string{"send", "recv"}[k], members[1-k]
		}
		if g.chance(0.004) {
			member.size++
		}
		if !g.chance(0.004) {
			s.ops = append(s.ops, member)
		}
	}
	return s
}

// own returns a rank's part of a script, with one op in each statement that is no block.
func (s *script) own(rank int) (own []statement) {
	for _, st := range s.statements {
		for _, n := range st.ops {
			if n.rank == rank {
				own = append(own, statement{ops: []node{n}})
			}
		}
		if slices.ContainsFunc(st.scripts, func(inner *script) bool { return inner.own(rank) != nil }) {
			own = append(own, st)
		}
	}
	return own
}
