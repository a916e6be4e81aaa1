package tf

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/format/tf/pb"
)

// A writer turns a patch into edits.
type writer struct {
	files []*file
	sites []run
}

// A change is what a patch adds to one body. New triggers are numbered after
// the body's own nodes.
type change struct {
	*body
	edges    [][2]int32
	returns  []int32 // new control outputs
	triggers []*cond
}

// A splicer adds to the messages of a file, in its own encoding.
type splicer interface {
	addInputs(b *body, v int32, names []string)
	addTrigger(b *body, name, device string, inputs []string)
	addReturn(b *body, key, node string)
	addOpDef(m *module, name string)
	finish() []format.Edit
}

func (w *writer) edits(p graph.Patch) ([][]format.Edit, error) {
	var changes []*change
	byBody := map[*body]*change{}
	for _, e := range p {
		from, ok1 := findSite(w.sites, e.From)
		to, ok2 := findSite(w.sites, e.To)
		if !ok1 || !ok2 || from.body != to.body || from.part == returnPart || to.part == exitPart ||
			to.part == wholePart && to.node < to.body.args {
			return nil, fmt.Errorf("a TensorFlow graph has no place for an edge from node %d to node %d", e.From, e.To)
		}
		c := byBody[to.body]
		if c == nil {
			c = &change{body: to.body}
			byBody[to.body], changes = c, append(changes, c)
		}
		if to.part == returnPart {
			c.returns = append(c.returns, c.index(from))
		} else {
			c.edges = append(c.edges, [2]int32{c.index(from), c.index(to)})
		}
	}

	splicers := make([]splicer, len(w.files))
	for i, f := range w.files {
		if splicers[i] = (&wireSplicer{file: f}); f.isText {
			splicers[i] = &textSplicer{file: f}
		}
	}
	declared := map[*module]bool{}
	for _, c := range changes {
		if err := c.check(); err != nil {
			return nil, err
		}
		s := splicers[c.file.index]
		c.write(s)
		if c.triggers != nil && !declared[c.module] && c.lacksOpDef(triggerOp) {
			declared[c.module] = true
			s.addOpDef(c.module, triggerOp)
		}
	}
	edits := make([][]format.Edit, len(w.files))
	for i, s := range splicers {
		edits[i] = s.finish()
	}
	return edits, nil
}

func (c *change) index(at site) int32 {
	if at.part != triggerPart {
		return at.node
	}
	cond := c.flow.condOf[at.node]
	i := slices.Index(c.triggers, cond)
	if i < 0 {
		i, c.triggers = len(c.triggers), append(c.triggers, cond)
		c.edges = append(c.edges, [2]int32{cond.anchor(), c.len() + int32(i)})
	}
	return c.len() + int32(i)
}

func (c *change) nameOf(v int32) string {
	if v < c.len() {
		return c.name(v)
	}
	name, _ := c.flow.trigger(c.triggers[v-c.len()])
	return name
}

// check refuses a cycle that the graph could not show, since the file has one
// node for a call whose start and end the graph keeps apart.
func (c *change) check() error {
	if c.calls == nil && c.flow == nil {
		return nil
	}
	if _, stuck := c.sort(c.successors(c.edges, len(c.triggers))); stuck != nil {
		return fmt.Errorf("%s: the added edges would leave %q waiting on a cycle", c.file.Name, c.nameOf(stuck[0]))
	}
	return nil
}

func (c *change) write(s splicer) {
	// Copies of a node bring their edges more than once.
	slices.SortFunc(c.edges, func(a, b [2]int32) int { return cmp.Or(int(a[1]-b[1]), int(a[0]-b[0])) })
	edges := slices.Compact(c.edges)
	var names []string
	for i, e := range edges {
		from, to := e[0], e[1]
		if to >= c.len() || !slices.Contains(c.inputs(to), ref{from, controlPort}) {
			names = append(names, c.nameOf(from))
		}
		if i+1 < len(edges) && edges[i+1][1] == to {
			continue
		}
		if to >= c.len() {
			first := c.triggers[to-c.len()].first
			s.addTrigger(c.body, c.nameOf(to), format.String(pb.Get(c.def(first), pb.NodeDevice)), names)
		} else if len(names) > 0 {
			s.addInputs(c.body, to, names)
		}
		names = names[:0]
	}
	if c.returns == nil {
		return
	}
	taken := c.stringMap(functionControlRet)
	for _, name := range appendStrings(nil, c.file.message(c.signature)) {
		taken[name] += ""
	}
	slices.Sort(c.returns)
	for _, v := range slices.Compact(c.returns) {
		if slices.Contains(c.controls, v) {
			continue
		}
		key := c.nameOf(v)
		for i := 1; ; i++ {
			if _, ok := taken[key]; !ok {
				break
			}
			key = fmt.Sprint(c.nameOf(v), "_", i)
		}
		taken[key] = ""
		s.addReturn(c.body, key, c.nameOf(v))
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
