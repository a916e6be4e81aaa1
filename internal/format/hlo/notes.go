package hlo

import (
	"fmt"
	"path/filepath"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/text"
)

const passOptimized = "run with XLA_FLAGS=--xla_dump_to=DIR and pass DIR, or its *after_optimizations.txt"

// note adds a note once, and only the first few that share a pattern.
func (b *builder) note(kind graph.NoteKind, pattern string, args ...any) {
	const most = 8
	b.mismatched = b.mismatched || kind == graph.Mismatch
	if b.notes[pattern] == nil {
		b.notes[pattern] = map[string]bool{}
	}
	if given := b.notes[pattern]; len(given) < most {
		if text := fmt.Sprintf(pattern, args...); !given[text] {
			given[text] = true
			b.AddNote(kind, text)
		}
	}
}

// noteChoice says which of a dump's files were checked.
func (b *builder) noteChoice(programs []program, files int) {
	var names []string
	for _, p := range programs {
		names = append(names, filepath.Base(p[0].module.file.Name))
	}
	if names != nil {
		b.note(graph.Assumption, "of %d HLO files, only the last stage of each module that communicates matters: %s", files, text.List(names, 8))
	}
	if len(names) > 1 {
		b.note(graph.Assumption, "every process runs these modules in the same order, one at a time")
	}
	last := map[int]*module{}
	for _, p := range programs {
		for _, c := range p {
			if before := last[c.rank]; before != nil && text.Compare(before.file.Name, c.module.file.Name) > 0 {
				b.note(graph.Doubt, "rank %d compiled %s before %s, but rank %d after it, so they may run them in different orders",
					c.rank, c.module.file.Name, before.file.Name, p[0].rank)
			}
			last[c.rank] = c.module
		}
	}
}

// noteExtent says what a proof covers, which is never how the modules are called.
func (b *builder) noteExtent(programs []program, processes int) {
	talks := slices.ContainsFunc(slices.Concat(programs...), func(c compiled) bool { return c.module.entry.talks })
	if processes > 1 && talks && !b.mismatched {
		b.note(graph.Doubt, "the modules of %d processes show what was compiled, and not what was called\n"+
			"  Even with equal modules, a job hangs or mixes data if its processes call them in different orders,\n"+
			"  a different number of times, or on different arrays.\n"+
			"To check a module by itself, pass one process's files.", processes)
	}
	if len(programs) > 1 {
		b.note(graph.Extent, "each of these %d modules", len(programs))
	} else {
		b.note(graph.Extent, "this module")
	}
}

func (b *builder) noteModule(m *module) {
	switch awaits := m.awaitsPartitioner(); {
	case awaits && !m.entry.talks:
		b.note(graph.Doubt, "%s is sharded but not yet partitioned, so XLA has yet to add its collectives; %s", m.file.Name, passOptimized)
	case awaits:
		b.note(graph.Assumption, "the partitioner, which has yet to run, adds no collective; to see those too, %s", passOptimized)
	}
	if !m.entry.talks {
		return
	}
	if !m.scheduled {
		b.note(graph.Warning, "the module is not scheduled: control edges added before optimization keep XLA from merging all-reduces, "+
			"can break its expansion of all-to-all and conditionals, and are lost in conversion to StableHLO; prefer the module after optimization")
	}
	if m.elided {
		b.note(graph.Warning, "%s has constants elided as {...}, so it cannot be run; dump with --xla_dump_large_constants", m.file.Name)
	}
	if m.guessed {
		b.note(graph.Assumption, "the module, which does not say on how many devices it runs, runs on %d", m.size())
	}
	if m.custom {
		b.note(graph.Assumption, "no custom call communicates; name one that does with --op TARGET=kind")
	}
	if m.chooses() {
		b.notePredicates(m)
	}
}

func (b *builder) notePredicates(m *module) {
	b.note(graph.Assumption, "inputs that the module does not shard lead every device to the same choices in loops and conditionals")
	found, finished := m.divergences()
	for _, d := range found {
		cause := d.cause.action()
		if d.cause.fromOutside() {
			cause = "what each device gets from"
		} else if cause != "partition-id" && cause != "replica-id" {
			cause = "the sharded data of"
			if m.replicas > 1 && d.cause.attr("sharding") == "" && d.cause.opcode == "parameter" {
				cause = "each replica's own"
			}
		}
		b.note(graph.Doubt, "devices may disagree on whether to run a collective, and would then hang\n  collective: %s\n  is under the %s %s\n  whose predicate derives from %s %s",
			m.describe(d.op), d.caller.opcode, m.describe(d.caller), cause, m.describe(d.cause))
	}
	if !finished {
		b.note(graph.Doubt, "%s is too intricate to tell whether its predicates derive from partition-id or replica-id", m.file.Name)
	}
}

func (b *builder) noteProcesses(p program, all []*process) {
	if len(all) == 1 {
		return
	}
	b.note(graph.Assumption, "any process whose module was not given runs the same collectives")
	if lead := p[0].module; len(p) < len(all) {
		var lacking []int
		for _, other := range all {
			if !slices.ContainsFunc(p, func(c compiled) bool { return c.rank == other.rank }) {
				lacking = append(lacking, other.rank)
			}
		}
		b.note(graph.Doubt, "module %s (%s) has no counterpart that communicates on %s, which never compiled it, or took it from a cache",
			lead.name, lead.file.Name, text.Ranks(lacking))
	}
	b.compare(p)
}
