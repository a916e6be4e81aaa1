package schedule_test

import (
	"fmt"
	"slices"
)

// This file is the second half of the generator: each rank writes its part of a script.

// A writer adds one rank's nodes to one body.
type writer struct {
	*generator
	rank, body int
	earlier    []int   // the nodes that a new one may follow
	unawaited  [][]int // async launches that more nodes may wait for
}

func (g *generator) write(top *script) {
	densities := []float64{0.3, 0.7, 1}
	if g.features.steps || g.features.wide {
		densities = []float64{0, 0.3, 0.7, 1}
	}
	g.density = pick(g, densities...)
	if g.features.weak {
		g.weakLeft = 1 + g.IntN(3)
	}
	for rank := range g.ranks {
		if g.features.wide {
			g.density = pick(g, densities...)
		}
		g.functions = map[*script]int{}
		w := &writer{generator: g, rank: rank}
		if g.trace {
			w.record(top)
		} else {
			w.script(top)
		}
	}
	g.addCrossRankEdges()
	g.weaken()
	if g.features.steps && len(g.nodes) > 0 {
		for range 1 + g.IntN(3) {
			g.steps = append(g.steps, g.step())
		}
	}
}

func (w *writer) add(n node, after ...int) int {
	n.rank = w.rank
	b, i := &w.bodies[w.body], len(w.nodes)
	w.nodes, b.nodes = append(w.nodes, n), append(b.nodes, i)
	w.follow(i, after...)
	if w.body != 0 && i != b.start {
		w.follow(i, b.start)
	}
	return i
}

func (g *generator) follow(i int, earlier ...int) {
	for _, from := range earlier {
		g.nodes[i].after = append(g.nodes[i].after, edge{from: from})
	}
}

func (w *writer) compute(name string, after ...int) int { return w.add(node{name: name}, after...) }

// launches returns the rank's part of a script, now and then in an order of its own,
// with some neighbours joined into batches.
func (w *writer) launches(s *script) (launches []statement) {
	own := s.own(w.rank)
	if w.chance(0.2) || w.trace && w.chance(0.2) {
		own = shuffled(w.Rand, own)
	}
	// Under the group model, a batch that spans groups would change the lanes of all executions.
	spans := w.features.blocks == nil && !w.trace && !w.spmd
	for _, st := range own {
		if n := len(launches); n > 0 && w.features.transfers && st.ops != nil && launches[n-1].ops != nil {
			last := &launches[n-1]
			if (last.ops[0].group == st.ops[0].group || spans && w.chance(0.3)) && w.chance(0.35) {
				last.ops = append(last.ops, st.ops[0])
				for k := range last.ops {
					last.ops[k].batch = last.ops[0].name
				}
				continue
			}
		}
		launches = append(launches, st)
	}
	return launches
}

func (w *writer) script(s *script) {
	for _, st := range w.launches(s) {
		if st.ops != nil {
			w.launch(st.ops)
		} else {
			w.block(st)
		}
		for _, ops := range w.unawaited {
			if w.chance(0.4) {
				w.wait(w.name("wait"), []int{pick(w.generator, ops...)}, w.some(w.earlier)...)
			}
		}
	}
}

func (w *writer) launch(ops []node) {
	async, added := w.features.async && w.chance(0.5) || w.features.waits && w.chance(0.6), []int(nil)
	for _, n := range ops {
		after := w.some(w.earlier)
		if w.chance(0.3) {
			after = []int{w.compute("make_"+n.name, after...)}
		}
		n.async = async
		added = append(added, w.add(n, after...))
	}
	w.earlier = append(w.earlier, added...)
	if async && w.features.waits {
		w.unawaited = append(w.unawaited, added)
	}
	if async && (!w.features.waits || w.atomic || w.chance(0.7)) {
		w.wait("wait_"+ops[0].name, added)
	}
}

func (w *writer) wait(name string, ops []int, after ...int) {
	done := w.compute(name, after...)
	for _, i := range ops {
		w.nodes[done].after = append(w.nodes[done].after, edge{i, awaits})
	}
	if w.chance(0.5) {
		w.earlier = append(w.earlier, done)
	}
}

func (w *writer) block(st statement) {
	b := block{kind: st.kind, name: st.name, open: st.open}
	for _, s := range st.scripts {
		if _, written := w.functions[s]; !written {
			w.functions[s] = w.inner(s, st)
		}
		b.bodies = append(b.bodies, w.functions[s])
	}
	inputs := make([][]int, w.variables)
	for k := range inputs {
		inputs[k] = w.some(w.earlier)
	}
	b = w.addBlock(b, inputs...)
	w.earlier = append(w.earlier, b.outputs...)
	if w.features.shifts {
		return
	}
	if w.chance(0.5) {
		w.follow(b.enter, w.some(w.earlier[:len(w.earlier)-len(b.outputs)])...)
	}
	w.earlier = append(w.earlier, b.exit)
}

// addBlock gives a block its nodes. Each of its inputs is made from some earlier ones.
func (w *writer) addBlock(b block, inputs ...[]int) block {
	b.enter, b.exit = w.compute(b.name), w.compute(b.name+"_exit")
	for k, from := range inputs {
		b.inputs = append(b.inputs, w.compute(fmt.Sprint(b.name, "_input", k), from...))
		b.outputs = append(b.outputs, w.compute(fmt.Sprint(b.name, "_output", k)))
		if w.atomic {
			w.follow(b.enter, b.inputs[k])
			w.follow(b.outputs[k], b.exit)
		}
	}
	w.bodies[w.body].blocks = append(w.bodies[w.body].blocks, b)
	return b
}

// begin starts a body, and returns its writer and its arguments.
func (w *writer) begin() (in *writer, arguments []int) {
	in = &writer{generator: w.generator, rank: w.rank, body: len(w.bodies)}
	w.bodies = append(w.bodies, body{start: len(w.nodes)})
	in.compute("start")
	for k := range w.variables {
		arguments = append(arguments, in.compute(fmt.Sprint("argument", k)))
	}
	w.bodies[in.body].arguments = arguments
	return in, arguments
}

// finish ends a body, and returns its index. Each of its results is made from some of its nodes.
func (w *writer) finish(awaited []int, results ...[]int) int {
	b := &w.bodies[w.body]
	for k, from := range results {
		b.results = append(b.results, w.compute(fmt.Sprint("result", k), from...))
	}
	if w.atomic {
		awaited = b.nodes
	}
	b.end = w.compute("end", awaited...)
	return w.body
}

// inner writes one body of a block.
func (w *writer) inner(s *script, of statement) int {
	in, arguments := w.begin()
	in.earlier = slices.Clone(arguments)
	if of.open {
		in.earlier = append(in.earlier, w.earlier...)
	}
	given, shifts := len(in.earlier), w.features.shifts
	in.script(s)
	made, results := in.earlier[given:], make([][]int, w.variables)
	for k := range results {
		switch {
		case !shifts:
			results[k] = in.some(in.earlier)
		case of.kind == "cond":
			results[k] = made // a branch that skips its op drops the values
		case k == 0:
			results[k] = arguments[:1]
		case k == 1:
			results[k] = pick(w.generator, made, made, nil)
		default:
			previous := arguments[k-1 : k]
			window, sum := slices.Concat(made, arguments[1:k]), slices.Concat(made, arguments[k:k+1])
			results[k] = pick(w.generator, previous, previous, window, sum)
		}
	}
	if shifts || w.chance(0.5) {
		return in.finish(nil, results...)
	}
	return in.finish(in.some(made), results...)
}

// record writes the rank's part as a trace: async calls in one order, known only by their
// positions, and often cut short.
func (w *writer) record(s *script) {
	launches, positions, previous := w.launches(s), map[channel]int{}, nobody
	if w.chance(0.35) {
		launches = launches[:w.IntN(len(launches)+1)]
	}
	for _, launch := range launches {
		first := len(w.nodes)
		for _, n := range launch.ops {
			positions[n.channel()]++
			n.key, n.async = fmt.Sprint(positions[n.channel()]), true
			if previous != nobody {
				n.after = []edge{{previous, recorded}}
			}
			w.add(n)
		}
		previous = first
	}
}

// addCrossRankEdges joins nodes of the top level, from lower ranks to higher ones.
func (g *generator) addCrossRankEdges() {
	top := g.bodies[0].nodes
	for range g.IntN(4) {
		if !g.features.crossRank || top == nil {
			return
		}
		if from, to := pick(g, top...), pick(g, top...); g.nodes[from].rank < g.nodes[to].rank {
			g.follow(to, from)
		}
	}
}

// weaken makes a few edges weak. It leaves those that hold a body together.
func (g *generator) weaken() {
	var edges []*edge
	for which, b := range g.bodies {
		for _, i := range b.nodes {
			for k, e := range g.nodes[i].after {
				if e.kind == plain && (which == 0 || e.from != b.start) && (!g.atomic || len(g.bodies) == 1) {
					edges = append(edges, &g.nodes[i].after[k])
				}
			}
		}
	}
	for _, e := range shuffled(g.Rand, edges)[:min(g.weakLeft, len(edges))] {
		e.kind = weak
	}
}

// step picks a few targets. Mostly it then adds the partners of the ops that they need.
func (g *generator) step() (targets []string) {
	in := g.execute(func(string, int) int { return everyBranch })
	ops := slices.DeleteFunc(slices.Clone(in.copies), func(n node) bool { return n.op == "" })
	for range 1 + g.IntN(3) {
		n := pick(g, in.copies...)
		if len(targets) == 0 && len(ops) > 0 || len(ops) > 0 && g.chance(0.5) {
			n = pick(g, ops...)
		}
		targets = append(targets, n.label())
	}
	// Two calls of one function are told apart only if the ranks make them both.
	if !g.has("call") && g.chance(0.03) {
		return targets
	}
	for count, wholeOnly := 0, g.chance(0.2); count < len(targets); {
		count = len(targets)
		for _, f := range []fetch{g.fetch(targets, true), g.fetch(targets, wholeOnly)} {
			for _, n := range ops {
				partner := func(other node) bool { return other.key == n.key && f[other.label()] }
				if !f[n.label()] && slices.ContainsFunc(ops, partner) {
					targets = append(targets, n.label())
				}
			}
		}
	}
	return targets
}
