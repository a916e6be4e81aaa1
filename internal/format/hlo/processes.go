package hlo

import (
	"slices"

	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/model/trace"
	"github.com/lockstep-sched/lockstep/internal/report"
)

// noteProcesses notes how the processes' modules of one program differ.
func (b *builder) noteProcesses(p program, all []*process) {
	b.notes.Add(finding.OtherProcessesAgree)
	if len(p) < len(all) {
		lead := p[0].module
		missing := finding.ModuleMissing{Module: lead.name, File: lead.file.Name}
		for _, other := range all {
			if !slices.ContainsFunc(p, func(c compiled) bool { return c.rank == other.rank }) {
				missing.Ranks = append(missing.Ranks, other.rank)
			}
		}
		b.notes.Add(missing)
	}
	if len(p) > 1 {
		b.compare(p)
		b.noteDeviceCounts(p)
	}
}

// compare has package trace compare what the modules launch. If that agrees, they may
// still differ in the values that steer the launches, or that go into them.
func (b *builder) compare(p program) {
	modules, traces := p.traces(nil)
	open := false
	for _, t := range modules {
		t.Limits.OrderOpen = !t.module.forced()
		open = open || t.Limits.OrderOpen
	}
	result := trace.Compare(traces, &b.notes)
	if result.Agree {
		b.notePredicateChanges(modules)
	}
	if result.Agree && !open {
		b.noteFeeds(slices.DeleteFunc(modules, func(t *moduleTrace) bool { return result.Swapped[t.Rank] }))
	}
	lead := p[0].module
	for _, c := range p[1:] {
		if open && !c.module.builtLike(lead) {
			b.notes.Add(finding.UnscheduledModulesDiffer{Files: [2]string{lead.file.Name, c.module.file.Name}})
			break
		}
	}
}

func (p program) traces(added map[*module]additions) (modules []*moduleTrace, traces []*trace.Trace) {
	for _, c := range p {
		t := newTrace(c, added[c.module])
		modules, traces = append(modules, t), append(traces, t.Trace)
	}
	return modules, traces
}

func (b *builder) noteDeviceCounts(p program) {
	if !p[0].module.entry.communicates {
		return
	}
	var sides []finding.DeviceCount
	for _, c := range p {
		if !c.module.entry.communicates {
			continue
		}
		devices := c.module.size()
		i := slices.IndexFunc(sides, func(s finding.DeviceCount) bool { return s.Devices == devices })
		if i < 0 {
			i, sides = len(sides), append(sides, finding.DeviceCount{Devices: devices, File: c.module.file.Name})
		}
		sides[i].Ranks = append(sides[i].Ranks, c.rank)
	}
	if len(sides) > 1 {
		b.notes.Add(finding.DeviceCountsDiffer{Sides: sides})
	}
}

// checkOrders checks that modules which were ordered one by one ended up alike.
func (p program) checkOrders(added map[*module]additions) error {
	if len(p) == 1 {
		return nil
	}
	_, traces := p.traces(added)
	if cause, differ := trace.Differences(traces); differ {
		return report.Error{Cause: finding.NoCommonOrder(cause)}
	}
	return nil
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
			return c.communicates == d.communicates &&
				(!c.communicates || slices.EqualFunc(c.body, d.body, sameInstruction))
		})
}

func sameInstruction(a, b instruction) bool {
	return a.name == b.name && a.opcode == b.opcode && a.shape == b.shape && a.nested == b.nested &&
		slices.Equal(a.operands, b.operands) && slices.Equal(a.after, b.after) &&
		slices.EqualFunc(a.callees, b.callees, func(c, d *computation) bool { return c.index == d.index }) &&
		(a.comm == nil) == (b.comm == nil) && (!a.calls || a.attrs == b.attrs) &&
		(a.comm == nil || a.comm.groups.digest == b.comm.groups.digest && slices.Equal(a.comm.pairs, b.comm.pairs))
}
