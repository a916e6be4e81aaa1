// Package hlo reads the text of XLA modules, and writes control predecessors
// into it without reprinting anything else.
//
// A module becomes an SPMD graph. Where there are several, each is a step, and
// those that different processes compiled for one function are compared here,
// since their names need not agree.
package hlo

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// Format reads HLO text.
var Format = format.Format{Name: "XLA HLO text", Sniff: sniff, Read: read}

const passOptimized = "run with XLA_FLAGS=--xla_dump_to=DIR and pass DIR, or its *after_optimizations.txt"

// sniff looks for a header, or else for a computation's first instruction.
func sniff(data []byte) bool {
	s := scanner{src: format.String(data)}
	if s.keyword("HloModule") {
		return true
	}
	entry := s.keyword("ENTRY")
	if s.word() == "" {
		return false
	}
	if s.peek() == '(' {
		s.brackets()
		return s.accept('-') && s.accept('>') && s.shape() != "" && s.accept('{')
	}
	if !s.accept('{') || entry {
		return entry
	}
	s.keyword("ROOT")
	if s.word() == "" || !s.accept('=') {
		return false
	}
	s.shape()
	return s.word() != "" && s.accept('(')
}

// A document remembers where a graph came from.
type document struct {
	files    []format.File
	programs []program
	twins    map[*module]*module // to the module that stands for it in the graph
	sites    []site
}

func read(files []format.File, opts format.Options) (*format.Document, error) {
	all, dumped := processes(files)
	cut, err := parseAll(all, opts)
	if err != nil {
		return nil, err
	}
	d := &document{files: files, programs: programs(all, dumped), twins: map[*module]*module{}}
	b := newBuilder(opts)
	for _, err := range cut {
		b.note(graph.Doubt, "a file was left out: %v", err)
	}
	if dumped && len(files) > 1 {
		b.noteChoice(d.programs, len(files))
	}
	var steps []graph.Step
	traits := graph.Traits{SPMD: true}
	for _, p := range d.programs {
		var added []*module
		for _, c := range p {
			m := c.module
			b.noteModule(m)
			traits.Exclusive = traits.Exclusive || m.entry.talks && !m.scheduled
			if i := slices.IndexFunc(added, m.builtLike); i >= 0 {
				d.twins[m] = added[i]
				b.addTwin(m)
			} else {
				added, steps = append(added, m), append(steps, b.addModule(m)...)
			}
		}
		b.noteProcesses(p, all)
	}
	if err := b.addSteps(steps, len(d.twins) > 0); err != nil {
		return nil, err
	}
	b.SetTraits(traits)
	d.sites = b.sites
	g, err := b.Build()
	if err != nil {
		return nil, err
	}
	return &format.Document{Graph: g, Edits: d.edits}, nil
}

// parseAll passes over the files of a directory that a crash cut short, if any
// other is whole, and returns what is wrong with them.
func parseAll(all []*process, opts format.Options) (cut []error, err error) {
	var files []*format.File
	for _, p := range all {
		files = append(files, p.files...)
	}
	modules, cut := make([][]*module, len(files)), make([]error, len(files))
	err = format.Each(len(files), opts.Progress, func(i int) (err error) {
		if modules[i], err = parse(files[i], opts.Ops); files[i].Listed && errors.Is(err, format.ErrTruncated) {
			cut[i], err = err, nil
		}
		return err
	})
	if cut = slices.DeleteFunc(cut, func(err error) bool { return err == nil }); len(cut) == len(files) {
		return nil, cut[0]
	}
	for _, p := range all {
		p.modules, modules = slices.Concat(modules[:len(p.files)]...), modules[len(p.files):]
	}
	return cut, err
}

// addSteps adds the user's targets, or else a step for each module.
func (b *builder) addSteps(steps []graph.Step, twins bool) error {
	if len(b.opts.Targets) == 0 {
		for _, s := range steps {
			if len(steps) > 1 || twins {
				b.AddStep(s.Name, s.Targets...)
			}
		}
		return nil
	}
	if len(steps) > 1 || twins {
		return errors.New("--target needs a single HLO module")
	}
	var names []string
	var nodes []graph.NodeID
	for id, at := range slices.Backward(b.sites) { // a caller's exit comes after its entry
		if at.comp != nil && at.comp == at.module.entry {
			names, nodes = append(names, at.instruction().name), append(nodes, graph.NodeID(id))
		}
	}
	for _, targets := range b.opts.Targets {
		var step []graph.NodeID
		for _, name := range targets {
			i := slices.Index(names, strings.TrimPrefix(name, "%"))
			if i < 0 {
				return fmt.Errorf("the entry computation has no instruction named %q", name)
			}
			step = append(step, nodes[i])
		}
		b.AddStep(strings.Join(targets, ","), step...)
	}
	return nil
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
	if !m.chooses() {
		return
	}
	b.note(graph.Assumption, "inputs that the module does not shard lead every device to the same choices in loops and conditionals")
	found, finished := m.divergences()
	for _, d := range found {
		cause := d.cause.action()
		if d.cause.fromOutside() {
			cause = "what each device gets from"
		} else if cause != "partition-id" && cause != "replica-id" {
			cause = "the sharded data of"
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

func (d *document) edits(patch graph.Patch) ([][]format.Edit, error) {
	added, err := sortPatch(patch, d.sites)
	if err != nil {
		return nil, err
	}
	for twin, m := range d.twins {
		added[twin] = added[m]
	}
	byFile := map[*format.File][][]format.Edit{}
	for _, p := range d.programs {
		for _, c := range p {
			m := c.module
			for _, i := range slices.Sorted(maps.Keys(added[m])) {
				edits, err := m.edits(m.computations[i], added[m][i])
				if err != nil {
					return nil, err
				}
				byFile[m.file] = append(byFile[m.file], edits)
			}
		}
		if err := p.agrees(added); err != nil {
			return nil, err
		}
	}
	edits := make([][]format.Edit, len(d.files))
	for i := range d.files {
		edits[i] = slices.Concat(byFile[&d.files[i]]...)
		if err := sortEdits(&d.files[i], edits[i]); err != nil {
			return nil, err
		}
	}
	return edits, nil
}

// agrees checks that modules that were ordered one by one ended up alike.
func (p program) agrees(added map[*module]additions) error {
	if len(p) == 1 {
		return nil
	}
	if camps := p.camps(added); len(camps) > 1 {
		return fmt.Errorf("found no order that suits every process: once ordered, %s", contrast(camps[0], camps[1]))
	}
	return nil
}
