package hlo

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// An event is one thing that a module launches, or an edge of a loop or branch.
// Processes agree if their events do. Names take no part in that.
type event struct {
	in     *instruction // nil at the end of the module
	comp   *computation // that holds a collective
	what   string
	groups [sha256.Size]byte
	pairs  [][2]int
}

func (e event) equal(other event) bool {
	return e.what == other.what && e.groups == other.groups && slices.Equal(e.pairs, other.pairs)
}

// events lists what a module launches, in the order of its text once edges are
// added. Calls are seen through, since one compiler may inline what another
// does not.
func (m *module) events(added additions) (events []event) {
	var walk func(c *computation)
	walk = func(c *computation) {
		if !c.talks {
			return
		}
		order, _ := c.order(added[c.index])
		for _, i := range order {
			switch in := &c.body[i]; {
			case in.comm != nil:
				events = append(events, event{in, c, c.signature(in), in.comm.groups.digest, in.comm.pairs})
			case in.calls:
				marked := in.action() == "while" || in.action() == "conditional"
				for j, callee := range in.callees {
					if marked {
						events = append(events, event{in: in, what: part(in, j)})
					}
					walk(callee)
				}
				if marked {
					events = append(events, event{in: in, what: "the end of a " + in.action()})
				}
			}
		}
	}
	walk(m.entry)
	return append(events, event{what: "nothing more"})
}

func part(in *instruction, callee int) string {
	switch {
	case in.action() == "conditional":
		return fmt.Sprintf("branch %d of a conditional", callee)
	case callee == 0:
		return "the test of a while"
	}
	return "the body of a while"
}

// trips returns a loop's number of trips, if XLA has worked it out.
func trips(in *instruction) string {
	_, rest, _ := strings.Cut(strings.ReplaceAll(in.attr("backend_config"), `\`, ""), `"known_trip_count":{"n":"`)
	n, _, _ := strings.Cut(rest, `"`)
	return n
}

func (c *computation) signature(in *instruction) string {
	var b strings.Builder
	b.WriteString(in.action())
	if reduction := in.reduction(); reduction != "" {
		fmt.Fprintf(&b, " (%s)", reduction)
	}
	for i, shape := range c.payload(in) {
		dtype, dims := firstArray(shape)
		fmt.Fprintf(&b, "%s%v%v", []string{" of ", ", "}[min(i, 1)], dtype, dims)
	}
	if dims := in.attr("dimensions"); dims != "" {
		b.WriteString(" along " + strings.Join(strings.Fields(dims), ""))
	}
	return b.String()
}

// difference returns the index of the first event that differs, or -1.
func difference(a, b []event) int {
	for i := range min(len(a), len(b)) { // both end in an event that nothing else equals
		if !a[i].equal(b[i]) {
			return i
		}
		if a[i].in != nil && a[i].in.action() == "while" {
			if m, n := trips(a[i].in), trips(b[i].in); m != "" && n != "" && m != n {
				return i
			}
		}
	}
	return -1
}

func (m *module) describeEvent(e event) string {
	if e.in == nil {
		return fmt.Sprintf("%s (%s)", e.what, m.file.Name)
	}
	what := e.what
	if len(what) > 200 {
		what = what[:200] + "..."
	}
	switch comm := e.in.comm; {
	case comm == nil && trips(e.in) != "":
		what += fmt.Sprintf(" of %q trips", trips(e.in))
	case comm != nil && comm.pairs != nil:
		what += " between " + spell(comm.ids.lists, 120)
	case comm != nil:
		what += " over " + spell(comm.groups.parts, 120)
	}
	return what + ": " + m.describe(e.in).String()
}

// forced reports whether the module can launch only in the order of its text.
func (m *module) forced() bool {
	return m.scheduled || !slices.ContainsFunc(m.computations, func(c *computation) bool {
		follows, launches := make([]int, len(c.body)), 0 // the most launches on a path to each
		for i := range c.body {
			for _, j := range c.body[i].inputs() {
				follows[i] = max(follows[i], follows[j])
			}
			if c.body[i].launches() {
				if follows[i] < launches {
					return true
				}
				launches++
				follows[i] = launches
			}
		}
		return false
	})
}

// builtLike reports whether two modules would get the same graph, and so the
// same verdict and edges.
func (m *module) builtLike(other *module) bool {
	return m.scheduled == other.scheduled && m.entry.index == other.entry.index &&
		slices.EqualFunc(m.computations, other.computations, func(c, d *computation) bool {
			return c.talks == d.talks && (!c.talks || slices.EqualFunc(c.body, d.body, sameInstruction))
		})
}

func sameInstruction(a, b instruction) bool {
	return a.name == b.name && a.opcode == b.opcode && a.shape == b.shape && a.nested == b.nested &&
		slices.Equal(a.operands, b.operands) && slices.Equal(a.after, b.after) &&
		slices.EqualFunc(a.callees, b.callees, func(c, d *computation) bool { return c.index == d.index }) &&
		(a.comm == nil) == (b.comm == nil) && (!a.calls || a.attrs == b.attrs) &&
		(a.comm == nil || a.comm.groups.digest == b.comm.groups.digest && slices.Equal(a.comm.pairs, b.comm.pairs))
}

// A camp is the processes whose modules launch alike.
type camp struct {
	module *module
	events []event
	ranks  []int
}

// camps sorts a program's modules by what they launch, the largest camp first.
func (p program) camps(added map[*module]additions) []*camp {
	var camps []*camp
	for _, c := range p {
		events := c.module.events(added[c.module])
		i := slices.IndexFunc(camps, func(c *camp) bool { return difference(c.events, events) < 0 })
		if i < 0 {
			i, camps = len(camps), append(camps, &camp{module: c.module, events: events})
		}
		camps[i].ranks = append(camps[i].ranks, c.rank)
	}
	slices.SortStableFunc(camps, func(a, b *camp) int { return len(b.ranks) - len(a.ranks) })
	return camps
}

// contrast words the first difference between two camps.
func contrast(a, b *camp) string {
	at, agreed := difference(a.events, b.events), 0
	for _, e := range a.events[:at] {
		if e.in.comm != nil {
			agreed++
		}
	}
	return fmt.Sprintf("the processes' modules differ after %s in common\n  %s: %s\n  %s: %s", text.Count(agreed, "collective"),
		text.Ranks(a.ranks), a.module.describeEvent(a.events[at]), text.Ranks(b.ranks), b.module.describeEvent(b.events[at]))
}

// tally counts a module's events, whatever their order.
func tally(events []event) map[string]int {
	counts := map[string]int{}
	for _, e := range events {
		counts[fmt.Sprint(e.what, e.groups, e.pairs)]++
	}
	return counts
}

// compare notes how the processes' modules of one program differ.
func (b *builder) compare(p program) {
	camps := p.camps(nil)
	lead := p[0].module
	loose := slices.ContainsFunc(p, func(c compiled) bool { return !c.module.forced() })
	if len(camps) == 1 && len(p) > 1 {
		b.noteHints(p, !loose)
	}
	for _, other := range camps[1:min(len(camps), 4)] {
		if !loose || !maps.Equal(tally(camps[0].events), tally(other.events)) {
			b.note(graph.Mismatch, "%s", contrast(camps[0], other))
		}
	}
	for _, c := range p[1:] {
		if m := c.module; loose && !m.builtLike(lead) {
			b.note(graph.Doubt, "%s and %s differ, and are not both scheduled, so XLA may order them differently; %s", lead.file.Name, m.file.Name, passOptimized)
			break
		}
	}
	for _, c := range p[1:] {
		if m := c.module; m.entry.talks && lead.entry.talks && m.size() != lead.size() {
			b.note(graph.Mismatch, "rank %d compiled for %s (%s), but rank %d for %d (%s)",
				p[0].rank, text.Count(lead.size(), "device"), lead.file.Name, c.rank, m.size(), m.file.Name)
			break
		}
	}
}
