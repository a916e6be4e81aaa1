// Package tf reads TensorFlow's GraphDef, MetaGraphDef and SavedModel files,
// binary or text, and splices control edges into them.
//
// Reading has two stages. Scanning turns each file into bodies: the nodes of a
// graph or a function as they are written. Copying then adds to one graph what
// TensorFlow would run, once it has inlined calls and lowered If, Case and
// While. Only the edges that survive those passes are made, since a proof of
// order rests on each of them.
package tf

import (
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
)

// Format reads every kind of TensorFlow file.
var Format = format.Format{
	Name: "TensorFlow graph",
	Sniff: func(data []byte) bool {
		schema, _ := sniff(data)
		return schema != nil
	},
	Read: read,
}

// A reader joins the files of one job.
type reader struct {
	graph.Builder
	opts  format.Options
	files []*file
	ranks []int
	alone bool // the files are one rank's or one worker's

	sites      sites
	groups     groups
	members    *format.Members
	steps      steps
	targets    *format.Targets
	values     []value
	predicates predicates

	// If any node may be bypassed, edges are held back: see implied.
	holding bool
	held    []edge
	bypasses

	notes format.Notes
}

func read(inputs []format.File, opts format.Options) (*format.Document, error) {
	r := &reader{
		opts: opts, files: make([]*file, len(inputs)), values: []value{{}, {}},
		members: format.NewMembers(opts), targets: format.NewTargets(opts),
	}
	err := format.InParts(len(inputs), 1, func(lo, hi int) (err error) {
		for i := lo; i < hi && err == nil; i++ {
			r.files[i], err = scanFile(inputs[i], i, opts.Ops)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	if err := r.reserve(); err != nil {
		return nil, err
	}
	r.assignRanks()
	r.holding, r.guards = slices.ContainsFunc(r.files, (*file).mayBypass), map[graph.NodeID]bool{}
	for i, f := range r.files {
		r.ShareText(format.String(f.wire))
		for _, m := range f.modules {
			if err := r.copyModule(m); err != nil {
				return nil, err
			}
		}
		if opts.Progress != nil {
			opts.Progress(i+1, len(r.files))
		}
	}
	if err := r.addGroups(); err != nil {
		return nil, err
	}
	if err := r.addSteps(inputs); err != nil {
		return nil, err
	}
	gap := r.doubtGap()
	r.doubtPredicates()
	r.addHeldEdges()
	r.notes.Annotate(&r.Builder)
	g, err := r.Build()
	if err != nil {
		return nil, err
	}
	for _, f := range r.files {
		for _, m := range f.modules {
			if m.top.isFlat() && !r.holding && !m.top.renames.Load() {
				m.top.shed()
			}
		}
	}
	w := &writer{files: r.files, sites: r.sites.runs, graph: g, bypasses: r.bypasses}
	return &format.Document{
		Graph: g, Edits: w.edits, Additions: w.list, OpTypes: opTypes(r.files), Groups: r.members.Names(),
		Incomplete: gap,
	}, nil
}
