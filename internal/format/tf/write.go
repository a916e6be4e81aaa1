package tf

import (
	"fmt"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/format/tf/pb"
	"github.com/lockstep-sched/lockstep/internal/format/tf/prototext"
)

// A writer turns a patch into edits.
type writer struct {
	files []*file
	sites []run
	graph *graph.Graph
	bypasses
}

// A change is what a patch adds to one body.
type change struct {
	*body
	edges   [][2]int32
	flows   [][2]int32 // the data edges into new nodes
	returns []int32    // new control outputs
	added   []newNode  // numbered after the body's own nodes
	numbers map[string]int32
	guards  map[[2]int32]int32 // by the edge that each stands in
}

// A splicer adds to the messages of a file, in its own encoding.
type splicer interface {
	addInputs(b *body, v int32, names []string)
	// add adds to a message one of its fields, given as lines of text.
	add(p path, field prototext.Field, lines []string)
	finish() []format.Edit
}

// changes sorts a patch by the bodies that it adds to.
func (w *writer) changes(p graph.Patch) ([]*change, error) {
	var changes []*change
	var c *change
	byBody := map[*body]*change{}
	risks := w.atRisk(p)
	for i, e := range p {
		from, ok1 := findSite(w.sites, e.From)
		to, ok2 := findSite(w.sites, e.To)
		if !ok1 || !ok2 || from.body != to.body || !from.startsEdges() || !to.takesEdges() {
			return nil, fmt.Errorf("a TensorFlow graph has no place for an edge from node %d to node %d", e.From, e.To)
		}
		if c == nil || c.body != to.body {
			c = byBody[to.body]
		}
		if c == nil {
			c = &change{body: to.body, numbers: map[string]int32{}}
			if len(changes) == 0 { // most patches are for one body
				c.edges = make([][2]int32, 0, len(p))
			}
			byBody[to.body], changes = c, append(changes, c)
		}
		// One edge into a loop's gate is several in the file, each with its own paths.
		gate := to.part == firstIterationPart || to.part == nextIterationPart
		c.connect(from, to, risks[i] || gate && w.bypassed != nil)
	}
	return changes, nil
}

func (w *writer) edits(p graph.Patch) ([][]format.Edit, error) {
	changes, err := w.changes(p)
	if err != nil {
		return nil, err
	}
	capacity := make([]int, len(w.files))
	for _, c := range changes {
		capacity[c.file.index] += 2 * (len(c.edges) + len(c.path)) // a length and a field for each
	}
	splicers := make([]splicer, len(w.files))
	for i, f := range w.files {
		if f.isText {
			splicers[i] = &textSplicer{file: f, byPlace: map[additionKey]*addition{}}
		} else {
			splicers[i] = &wireSplicer{file: f, edits: make([]format.Edit, 0, capacity[i])}
		}
	}
	type opDef struct {
		module *module
		op     string
	}
	declared := map[opDef]bool{}
	for _, c := range changes {
		if err := c.check(); err != nil {
			return nil, err
		}
		s := splicers[c.file.index]
		c.write(s)
		for _, n := range c.added {
			if def := (opDef{c.module, n.op}); !declared[def] {
				declared[def] = true
				if c.lacksOpDef(n.op) {
					s.add(c.opList, opDefField, opDefs[n.op])
				}
			}
		}
	}
	edits := make([][]format.Edit, len(w.files))
	for i, s := range splicers {
		edits[i] = s.finish()
	}
	return edits, nil
}

// connect makes one site wait for another, through a guard if it is at risk.
func (c *change) connect(from, to site, atRisk bool) {
	source := func(to int32) int32 {
		if atRisk {
			return c.guard(from, to)
		}
		return c.index(from)
	}
	switch to.part {
	case returnPart:
		c.returns = append(c.returns, source(-1))
	case firstIterationPart, nextIterationPart:
		for _, v := range c.flow.gateNodes(c.flow.loopOf[to.node], to.part) {
			c.addEdge(source(v), v)
		}
	default:
		v := c.index(to)
		c.addEdge(source(v), v)
	}
}

// freeName returns a name that no node has, old or new.
func (c *change) freeName(stem string) string {
	for i, name := 1, stem; ; i++ {
		if _, added := c.numbers[name]; !added && c.find(name) < 0 {
			return name
		}
		name = fmt.Sprint(stem, "_", i)
	}
}

// node returns the number of a new node, adding it if need be.
func (c *change) node(n newNode) int32 {
	v, ok := c.numbers[n.name]
	if !ok {
		v = c.len() + int32(len(c.added))
		c.numbers[n.name], c.added = v, append(c.added, n)
	}
	return v
}

// index returns the number of the node at a site, adding it if need be.
func (c *change) index(at site) int32 {
	if at.part != mergePart && at.part != branchPart {
		return at.node
	}
	cond := c.flow.condOf[at.node]
	name, _ := c.flow.exit(cond)
	if _, ok := c.numbers[name]; !ok {
		c.addMerge(cond, name)
	}
	if at.part == branchPart {
		name = branchName(name, int(at.port))
	}
	return c.numbers[name]
}

func (c *change) addMerge(cond *cond, name string) {
	merge := newNode{name: name, op: "Merge", beside: cond.pivot, dtype: c.attr(cond.pivot, "T").Type()}
	var branches []int32
	for port := range cond.branches {
		branch := newNode{
			name: branchName(name, port), op: "Identity", beside: cond.pivot, dtype: merge.dtype,
			operands: []string{c.switchOutput(cond.pivot, port)},
		}
		v := c.node(branch)
		if cond.enter >= 0 {
			c.edges = append(c.edges, [2]int32{cond.enter, v})
		}
		c.flows, branches = append(c.flows, [2]int32{cond.pivot, v}), append(branches, v)
		merge.operands = append(merge.operands, c.output(branch.name))
	}
	v := c.node(merge)
	for _, branch := range branches {
		c.flows = append(c.flows, [2]int32{branch, v})
	}
}

// addEdge adds an edge, by way of a NoOp if TensorFlow would else drop it.
func (c *change) addEdge(from, to int32) {
	if !c.isFlat() && max(from, to) < c.len() && c.dropsControlEdge(from, to) {
		name := c.name(to) + "/lockstep_after"
		for i := 1; c.find(name) >= 0; i++ {
			name = fmt.Sprint(c.name(to), "/lockstep_after_", i)
		}
		via := c.node(newNode{name: name, op: "NoOp", beside: to})
		c.edges, from = append(c.edges, [2]int32{from, via}), via
	}
	c.edges = append(c.edges, [2]int32{from, to})
}

func (c *change) nameOf(v int32) string {
	if v < c.len() {
		return c.name(v)
	}
	return c.added[v-c.len()].name
}

// check refuses a cycle that the graph could not show, since the file has one
// node for a call whose start and end the graph keeps apart.
func (c *change) check() error {
	if c.isFlat() {
		return nil
	}
	if _, stuck := c.sort(c.successors(slices.Concat(c.edges, c.flows), len(c.added))); stuck != nil {
		return fmt.Errorf("%s: the added edges would leave %q waiting on a cycle", c.file.Name, c.nameOf(stuck[0]))
	}
	return nil
}

func (c *change) write(s splicer) {
	// Copies of a node bring their edges more than once.
	edges := slices.Compact(byTarget(c.edges))
	sources := c.newSources(edges)
	var names []string
	for i, e := range edges {
		to := e[1]
		if to >= c.len() {
			n := &c.added[to-c.len()]
			n.controls = append(n.controls, sources[i])
		} else if sources[i] != "" {
			names = append(names, sources[i])
		}
		if len(names) > 0 && (i+1 == len(edges) || edges[i+1][1] != to) {
			s.addInputs(c.body, to, names)
			names = names[:0]
		}
	}
	for _, n := range c.added {
		field := functionNodeField
		if c.body == c.top {
			field = graphNodeField
		}
		s.add(c.path, field, c.nodeLines(n))
	}
	if c.returns != nil {
		c.writeReturns(s)
	}
}

// byTarget sorts edges by target, and then by source. Plain integers sort many times faster.
func byTarget(edges [][2]int32) [][2]int32 {
	keys := make([]uint64, len(edges))
	for i, e := range edges {
		keys[i] = uint64(e[1])<<32 | uint64(e[0])
	}
	slices.Sort(keys)
	for i, key := range keys {
		edges[i] = [2]int32{int32(key), int32(key >> 32)}
	}
	return edges
}

// newSources returns the name of each edge's source, or "" if the file has the edge already.
func (c *change) newSources(edges [][2]int32) []string {
	names := make([]string, len(edges))
	_ = format.InParts(len(edges), nodeGrain/2, func(lo, hi int) error {
		for i := lo; i < hi; i++ {
			if name, to := c.nameOf(edges[i][0]), edges[i][1]; to >= c.len() || !c.waitsFor(to, name) {
				names[i] = name
			}
		}
		return nil
	})
	return names
}

// writeReturns adds control outputs, each under a name that is free.
func (c *change) writeReturns(s splicer) {
	taken := map[string]bool{}
	for name := range c.controlRets {
		taken[name] = true
	}
	for _, name := range appendStrings(nil, c.file.message(c.signature)) {
		taken[name] = true
	}
	slices.Sort(c.returns)
	for _, v := range slices.Compact(c.returns) {
		if slices.Contains(c.controls, v) {
			continue
		}
		key := c.nameOf(v)
		for i := 1; taken[key]; i++ {
			key = fmt.Sprint(c.nameOf(v), "_", i)
		}
		taken[key] = true
		quoted := prototext.Quote(key)
		s.add(c.signature, controlOutputField, []string{quoted})
		s.add(c.path, controlRetField, []string{"key: " + quoted, "value: " + prototext.Quote(c.nameOf(v))})
	}
}

// lacksOpDef reports whether a meta graph lists the ops that it uses, but not this one.
func (m *module) lacksOpDef(name string) bool {
	if m.opList == nil {
		return false
	}
	field := pb.Read(m.file.message(m.opList))
	for field.Next() {
		if field.Num == opListOp && string(pb.Get(field.Bytes(), opName)) == name {
			return false
		}
	}
	return true
}
