// Package hlo reads the text of XLA modules, and writes control predecessors
// into it without reprinting anything else.
//
// A module becomes an SPMD graph. Where there are several, each is a step. Those
// that different processes compiled for one function also become traces, which
// package trace compares, since the names in them need not agree.
//
// It models every collective with its start and done, async-start wrappers, whose collectives launch together, and
// the while, conditional, call and fusion instructions that hold them. A send pairs with a recv of the same
// computation that has its source-target pairs. Host transfers are not device traffic. A loop is followed for three
// iterations to tell whether processes compute its predicate alike.
package hlo

import (
	"cmp"
	"errors"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/report"
)

// Format reads HLO text.
var Format = format.Format{Name: "XLA HLO text", Sniff: sniff, Read: read, Calls: "custom call with the target"}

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
	// duplicates maps a module that has no nodes of its own to the one that stands for it.
	duplicates map[*module]*module
	sites      []site
}

func read(files []format.File, opts format.Options) (*format.Document, error) {
	all, dumped := processes(files)
	cut, err := parseAll(all, opts)
	if err != nil {
		return nil, err
	}
	d := &document{files: files, programs: programs(all, dumped), duplicates: map[*module]*module{}}
	b := newBuilder(opts)
	b.noteCut(cut)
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
			if m.entry.communicates && !m.scheduled {
				traits.Exclusive, traits.Unscheduled = true, true
			}
			if i := slices.IndexFunc(added, m.builtLike); i >= 0 {
				d.duplicates[m] = added[i]
				traits.Repeats += m.countCollectives()
			} else {
				added, steps = append(added, m), append(steps, b.addModule(m)...)
			}
		}
		if len(all) > 1 {
			b.noteProcesses(p, all)
		}
	}
	b.noteExtent(d.programs, len(all))
	if err := b.addSteps(files, steps, len(d.duplicates) > 0); err != nil {
		return nil, err
	}
	b.SetTraits(traits)
	b.notes.Annotate(&b.Builder)
	d.sites = b.sites
	g, err := b.Build()
	if err != nil {
		return nil, err
	}
	return &format.Document{Graph: g, Edits: d.edits, OpTypes: customTargets(all), Incomplete: cmp.Or(cut...)}, nil
}

// customTargets yields the targets of all custom calls.
func customTargets(all []*process) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, p := range all {
			for _, m := range p.modules {
				for _, c := range m.computations {
					for i := range c.body {
						if in := &c.body[i]; in.action() == "custom-call" && !yield(in.target()) {
							return
						}
					}
				}
			}
		}
	}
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
		modules[i], err = parse(files[i], opts.Ops, pieceSize)
		if files[i].Listed && errors.Is(err, format.ErrTruncated) {
			cut[i], err = err, nil
		}
		return err
	})
	cut = slices.DeleteFunc(cut, func(err error) bool { return err == nil })
	if len(cut) == len(files) {
		return nil, cut[0]
	}
	for _, p := range all {
		p.modules, modules = slices.Concat(modules[:len(p.files)]...), modules[len(p.files):]
	}
	return cut, err
}

// addSteps adds the user's targets, or else a step for each module.
func (b *builder) addSteps(files []format.File, steps []graph.Step, duplicates bool) error {
	if len(b.opts.Targets) == 0 {
		for _, s := range steps {
			if len(steps) > 1 {
				b.AddStep(s.Name, s.Targets...)
			}
		}
		return nil
	}
	if len(steps) > 1 || duplicates {
		return report.Error{Cause: finding.TargetsNeedOneModule{}}
	}
	nodes := map[string][]graph.NodeID{}
	for id, at := range b.sites {
		if at.comp != nil && at.comp == at.comp.module.entry {
			nodes[at.instruction().name] = []graph.NodeID{graph.NodeID(id)} // a caller's last node is its exit
		}
	}
	find := func(name string) []graph.NodeID { return nodes[strings.TrimPrefix(name, "%")] }
	return format.AddSteps(&b.Builder, files, b.opts, find, maps.Keys(nodes))
}

func (d *document) edits(patch graph.Patch) ([][]format.Edit, error) {
	added, err := sortPatch(patch, d.sites)
	if err != nil {
		return nil, err
	}
	for duplicate, m := range d.duplicates {
		added[duplicate] = added[m]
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
		if err := p.checkOrders(added); err != nil {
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
