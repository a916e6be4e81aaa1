package schedule_test

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
)

// This file is the oracle's account of calls, branches, loops, steps and weak edges.
// It really runs them: each way in which they can go gives one job.

// A source is a program as its user wrote it. A function or a loop's body is there
// once, however often it runs.
type source struct {
	job
	ranks  int
	bodies []body     // the first is the top level of all ranks
	steps  [][]string // the labels of their targets
	// iterations is the most that a loop runs.
	iterations int

	spmd  bool // it holds rank 0's nodes, which every rank runs
	trace bool // each rank's nodes may stop short of its run
	// atomic makes each block run as one node, as in XLA. Otherwise each value
	// enters and leaves by itself, as in TensorFlow, and iterations may overlap.
	atomic bool
}

// A body is the top level, a function, a branch, or a loop's test or body.
type body struct {
	nodes  []int // as listed
	blocks []block
	// All nodes follow start. Whoever runs the body waits for end, and not for the rest.
	start, end         int
	arguments, results []int
}

// A block is a call, a conditional or a loop. Its nodes belong to the body around it.
type block struct {
	kind, name      string
	bodies          []int // the function; the branches; or the test and the body
	enter, exit     int
	inputs, outputs []int
	// An open conditional is written inline. Edges may enter its branches directly,
	// and a step runs only as much of it as it needs.
	open bool
}

// label names a node in a way that does not depend on how the nodes are listed.
func (n *node) label() string { return fmt.Sprint(n.rank, ":", n.name) }

// An inliner copies the bodies of a source into one list of nodes.
type inliner struct {
	source
	copies  []node
	written []int  // by copy: its node of the source, or nobody
	sites   []site // by copy
	latest  []int  // by node of the source: its latest copy
	block   func(block, site)
}

// A site is where a body is being run.
type site struct {
	path  string // the blocks around it, as in "f/loop#2/"
	whole string // the outermost of them that a step may run whole, if any
	scope int    // for layout_test.go
}

func (at site) inside(b block, rank int, part string) site {
	if at.whole == "" && !b.open {
		at.whole = fmt.Sprint(rank, ":", at.path, b.name)
	}
	at.path += b.name + part + "/"
	return at
}

func newInliner(s source) *inliner {
	n := 3 * len(s.nodes)
	return &inliner{
		source: s, latest: make([]int, len(s.nodes)),
		copies: make([]node, 0, n), written: make([]int, 0, n), sites: make([]site, 0, n),
	}
}

func (in *inliner) add(n node, written int, at site) int {
	in.copies, in.written, in.sites = append(in.copies, n), append(in.written, written), append(in.sites, at)
	return len(in.copies) - 1
}

// link makes one copy wait for others.
func (in *inliner) link(to int, from ...int) {
	for _, i := range from {
		in.copies[to].after = append(in.copies[to].after, edge{from: i})
	}
}

// join adds a node that the user did not write, and that waits for some copies.
func (in *inliner) join(at site, from ...int) int {
	id := in.add(node{name: "join", rank: in.copies[from[0]].rank}, nobody, at)
	in.link(id, from...)
	return id
}

func (in *inliner) latestOf(nodes []int) (copies []int) {
	for _, i := range nodes {
		copies = append(copies, in.latest[i])
	}
	return copies
}

func (in *inliner) copyBody(b body, at site) {
	for _, i := range b.nodes {
		n := in.nodes[i]
		n.name, n.after = at.path+n.name, make([]edge, 0, len(n.after)+1)
		if n.op != "" {
			n.key = at.path + n.key
		}
		if n.batch != "" {
			n.batch = at.path + n.batch
		}
		in.latest[i] = in.add(n, i, at)
	}
	for _, i := range b.nodes {
		to := &in.copies[in.latest[i]]
		for _, e := range in.nodes[i].after {
			to.after = append(to.after, edge{in.latest[e.from], e.kind})
		}
	}
	for _, inner := range b.blocks {
		in.block(inner, at)
	}
}

// run copies a body that is given some values, and starts after some nodes.
func (in *inliner) run(which int, at site, values []int, after ...int) (results []int, end int) {
	b := in.bodies[which]
	in.copyBody(b, at)
	in.link(in.latest[b.start], after...)
	for k, value := range values {
		in.link(in.latest[b.arguments[k]], value)
	}
	return in.latestOf(b.results), in.latest[b.end]
}

// call runs one of a block's bodies on its inputs, and returns the body's end.
func (in *inliner) call(b block, which int, at site) int {
	results, end := in.run(b.bodies[which], at, in.latestOf(b.inputs), in.latest[b.enter])
	in.leave(b, results, end)
	return end
}

func (in *inliner) leave(b block, results []int, ends ...int) {
	for k, result := range results {
		in.link(in.latest[b.outputs[k]], result)
	}
	in.link(in.latest[b.exit], ends...)
}

// held returns values that also wait for a node.
func (in *inliner) held(at site, values []int, by int) (held []int) {
	for _, value := range values {
		held = append(held, in.join(at, value, by))
	}
	return held
}

// A chooser says which way the choice of a name goes, among so many. All ranks
// choose alike. A loop chooses another iteration (0) or its end (1).
type chooser func(name string, ways int) int

const everyBranch = -1

// execute returns the nodes that run under some choices.
func (s source) execute(choose chooser) *inliner {
	in := newInliner(s)
	in.block = func(b block, at site) {
		rank := s.nodes[b.enter].rank
		switch b.kind {
		case "call":
			in.call(b, 0, at.inside(b, rank, ""))
		case "cond":
			chosen := choose(at.path+b.name, len(b.bodies))
			for branch := range b.bodies {
				if chosen == branch || chosen == everyBranch {
					in.call(b, branch, at.inside(b, rank, fmt.Sprint("#", branch)))
				}
			}
		case "loop":
			values := in.held(at, in.latestOf(b.inputs), in.latest[b.enter])
			for i := 0; ; i++ {
				// The first value is the counter, for which all of an iteration waits.
				_, tested := in.run(b.bodies[0], at.inside(b, rank, fmt.Sprint("?", i)), values, values[0])
				if i == s.iterations || choose(fmt.Sprint(at.path, b.name, "#", i), 2) == 1 {
					values = in.held(at, values, tested)
					in.leave(b, values, values...)
					return
				}
				results, end := in.run(b.bodies[1], at.inside(b, rank, fmt.Sprint("#", i)), values, values[0], tested)
				values = in.held(at, results, end)
			}
		}
	}
	in.copyBody(s.bodies[0], site{})
	return in
}

// executions yields the result of every sequence of choices.
func (s source) executions() iter.Seq[*inliner] {
	return func(yield func(*inliner) bool) {
		for todo := []map[string]int{{}}; len(todo) > 0; todo = todo[1:] {
			chosen := todo[0]
			in := s.execute(func(name string, ways int) int {
				if _, made := chosen[name]; !made {
					for way := 1; way < ways; way++ {
						chosen[name] = way
						todo = append(todo, maps.Clone(chosen))
					}
					chosen[name] = 0
				}
				return chosen[name]
			})
			if !yield(in) {
				return
			}
		}
	}
}

// A fetch is the labels of the nodes that a step runs. The nil fetch runs all.
type fetch map[string]bool

// fetch returns what some targets need, whichever branches are taken. One runtime
// runs all of a block if it runs any; another inlines it and prunes the rest.
func (s source) fetch(targets []string, wholeBlocks bool) fetch {
	if targets == nil {
		return nil
	}
	in := s.execute(func(string, int) int { return everyBranch })
	launches, runs, f := job{nodes: in.copies}.launches(), make([]bool, len(in.copies)), fetch{}
	var need func(i int)
	need = func(i int) {
		if runs[i] {
			return
		}
		runs[i], f[in.copies[i].label()] = true, true
		for _, e := range in.copies[i].after {
			need(e.from)
		}
		for k, at := range in.sites {
			if slices.Contains(launches[i], k) || wholeBlocks && at.whole != "" && at.whole == in.sites[i].whole {
				need(k)
			}
		}
	}
	for i := range in.copies {
		if slices.Contains(targets, in.copies[i].label()) {
			need(i)
		}
	}
	return f
}

// jobOf returns the job of all ranks. A node that the step does not run stays as a
// blank, so that the others keep their indexes. In an SPMD source, a node's copy on
// rank r has its index plus r times the number of nodes.
func (s source) jobOf(in *inliner, f fetch) job {
	j := job{model: s.model, groups: s.groups, nodes: in.copies}
	if s.trace && j.model == "exclusive" {
		j.model = "device" // a trace shows no waits
	}
	if f != nil {
		j.nodes = slices.Clone(j.nodes)
		for i := range j.nodes {
			if !f[j.nodes[i].label()] {
				j.nodes[i] = node{}
			}
		}
	}
	if !s.spmd {
		return j
	}
	shared := j.nodes
	j.nodes = make([]node, 0, s.ranks*len(shared))
	for rank := range s.ranks {
		for _, n := range shared {
			n.rank, n.after = rank, slices.Clone(n.after)
			for k := range n.after {
				n.after[k].from += rank * len(shared)
			}
			takesPart := slices.Contains(s.groups[n.group], rank)
			if own := slices.Index([]string{"send", "recv"}, n.op); own >= 0 {
				k := slices.IndexFunc(n.pairs, func(pair [2]int) bool { return pair[own] == rank })
				takesPart, n.peer = k >= 0, n.pairs[max(k, 0)][1-own]
			}
			if !takesPart {
				n.op = ""
			}
			j.nodes = append(j.nodes, n)
		}
	}
	return j
}

// withoutEdges returns the source without the edges for which drop is true.
func (s source) withoutEdges(drop func(edge) bool) source {
	s.nodes = slices.Clone(s.nodes)
	for i := range s.nodes {
		s.nodes[i].after = slices.DeleteFunc(slices.Clone(s.nodes[i].after), drop)
	}
	return s
}

// optimized returns the source with each subset of its weak edges dropped.
func (s source) optimized() (all []source) {
	for dropped, count := 0, 0; dropped < 1<<count; dropped++ {
		count = 0
		all = append(all, s.withoutEdges(func(e edge) bool {
			if e.kind != weak {
				return false
			}
			count++
			return dropped>>(count-1)&1 == 1
		}))
	}
	return all
}

// jobs returns every job that a step may turn out to be, the smallest first.
func (s source) jobs(f fetch) (jobs []job) {
	for _, optimized := range s.optimized() {
		for in := range optimized.executions() {
			jobs = append(jobs, s.jobOf(in, f))
		}
	}
	slices.SortStableFunc(jobs, func(a, b job) int { return len(a.nodes) - len(b.nodes) })
	return jobs
}

// A truth is what the oracle finds for one step.
type truth struct {
	// verdict is that of the first job that is not safe. Larger ones may be worse, but
	// where iterations are not ordered, they have too many runs to try without need.
	verdict string
	gap     bool // some lane has a choice in some run
	jobs    []job
}

func (s source) judge(f fetch) truth {
	t := truth{verdict: "safe", jobs: s.jobs(f)}
	for _, j := range t.jobs {
		switch lacks, differs := j.mismatches(); {
		case lacks && !differs && s.trace && j.continued().neverCompletes():
			t.verdict = "deadlock"
		case lacks, differs:
			t.verdict = "mismatch"
		}
	}
	for i := 0; i < len(t.jobs) && t.verdict == "safe"; i++ {
		o := t.jobs[i].explore(nil)
		t.verdict, t.gap = o.verdict(), t.gap || o.gap
	}
	return t
}

// targets returns those of each step, or nil for the one step of a source that runs whole.
func (s source) targets() [][]string {
	if s.steps == nil {
		return [][]string{nil}
	}
	return s.steps
}

func (s source) has(kind string) bool {
	return slices.ContainsFunc(s.bodies, func(b body) bool {
		return slices.ContainsFunc(b.blocks, func(inner block) bool { return inner.kind == kind })
	})
}

// GoString lists the source for the message of a test that fails.
func (s source) GoString() string {
	var text strings.Builder
	fmt.Fprintf(&text, "model %s, groups %v, steps %v, spmd %v, atomic %v\n",
		s.model, s.groups, s.steps, s.spmd, s.atomic)
	names := func(nodes ...int) (list []string) {
		for _, i := range nodes {
			list = append(list, s.nodes[i].label())
		}
		return list
	}
	for which, b := range s.bodies {
		fmt.Fprintf(&text, "body %d\n", which)
		for _, i := range b.nodes {
			n := s.nodes[i]
			fmt.Fprint(&text, "  ", n.label())
			if n.op != "" {
				fmt.Fprintf(&text, " = %s%v%v of %d, key %s, batch %q, async %v,",
					n.op, n.channel(), n.pairs, n.size, n.key, n.batch, n.async)
			}
			for _, e := range n.after {
				fmt.Fprint(&text, " ", []string{"after", "awaits", "weakly after", "seen after"}[e.kind], names(e.from))
			}
			fmt.Fprintln(&text)
		}
		for _, inner := range b.blocks {
			fmt.Fprintf(&text, "  %v runs bodies %v, open %v\n", names(inner.enter), inner.bodies, inner.open)
		}
	}
	return text.String()
}
