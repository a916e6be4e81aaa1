// Package dot reads, rewrites and draws graphs in Graphviz's DOT language, with
// the attributes that docs/formats.md defines.
package dot

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// Format is DOT.
var Format = format.Format{Name: "DOT", Sniff: sniff, Read: read, MaxSize: maxSize}

// Graph attributes whose names end in a name or number of the user's.
const (
	groupPrefix  = "group."
	reusesPrefix = "reuses_keys."
	alonePrefix  = "independent."
	stepPrefix   = "step."
	outputPrefix = "output."
	notePrefix   = "note."
	codePrefix   = "note_code."
)

var (
	edgeKinds = []string{graph.Data: "data", graph.Control: "control", graph.Recorded: "recorded", graph.Weak: "weak"}
	noteKinds = []string{
		graph.Assumption: "assumption", graph.Warning: "warning", graph.Doubt: "doubt",
		graph.Mismatch: "mismatch", graph.Deadlock: "deadlock", graph.Extent: "extent", graph.Remark: "remark",
		graph.Race: "race",
	}
)

// A flag is a trait that a graph attribute holds.
type flag struct {
	name  string
	value *bool
}

func flags(t *graph.Traits) []flag {
	return []flag{
		{"prefix", &t.Prefix}, {"exclusive", &t.Exclusive}, {"partial", &t.Partial},
		{"lone", &t.Lone}, {"unscheduled", &t.Unscheduled},
	}
}

// A reader joins digraphs into a graph.
type reader struct {
	b        graph.Builder
	opts     format.Options
	digraphs []*digraph
	spmd     bool
	owners   map[int]*digraph // by rank
	groups   map[string]graph.GroupID
	members  *format.Members
	listed   [][]int // the communicators whose members are given
	guessed  bool    // the world's members are not
	batches  map[string]int
	named    map[string][]graph.NodeID
	notes    format.Notes
	slips    *format.Slips
	list     []graph.Group // by GroupID
}

func read(files []format.File, opts format.Options) (*format.Document, error) {
	r := &reader{
		opts: opts, owners: map[int]*digraph{}, groups: map[string]graph.GroupID{}, batches: map[string]int{},
		named: map[string][]graph.NodeID{}, members: format.NewMembers(opts),
	}
	r.slips = format.NewSlips(&r.notes, finding.DOT)
	for i := range files {
		s, err := parse(&files[i], &r.notes, r.slips)
		if err != nil {
			return nil, err
		}
		r.digraphs = append(r.digraphs, s)
	}
	r.spmd = len(files) == 1 && !r.digraphs[0].ranked
	if err := r.addGroups(); err != nil {
		return nil, err
	}
	traits := graph.Traits{SPMD: r.spmd}
	for _, s := range r.digraphs {
		d := decoder{attrs: s.attrs}
		for _, f := range flags(&traits) {
			*f.value = d.flag(f.name) || *f.value
		}
		if d.cause != "" {
			return nil, fmt.Errorf("%s: %s", s.Name, d.cause)
		}
		if err := r.addDigraph(s); err != nil {
			return nil, err
		}
	}
	traits.Lone = traits.Lone && r.spmd // the drawings of several ranks are a job
	r.b.SetTraits(traits)
	r.slips.Finish(r.list, r.ranks())
	gap := r.doubtGap()
	r.notes.Annotate(&r.b)
	if err := r.addSteps(files); err != nil {
		return nil, err
	}
	g, err := r.b.Build()
	if _, placed := errors.AsType[*graph.NodeError](err); placed {
		return nil, err
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w", files[0].Name, err)
	}
	return &format.Document{
		Graph: g, Edits: r.edits, OpTypes: r.opTypes, Groups: r.members.Names(), Incomplete: gap,
	}, nil
}

func (r *reader) opTypes(yield func(string) bool) {
	for _, s := range r.digraphs {
		for _, v := range s.nodes {
			if op := v.attrs["op"]; op != "" && !yield(op) {
				return
			}
		}
	}
}

// with returns the keys that have a prefix, without it, in natural order.
func (a attrs) with(prefix string) (names []string) {
	for key := range a {
		if name, ok := strings.CutPrefix(key, prefix); ok {
			names = append(names, name)
		}
	}
	slices.SortFunc(names, text.Compare)
	return names
}

func (r *reader) addDigraph(s *digraph) error {
	s.first = graph.NodeID(r.b.Len())
	for _, v := range s.nodes {
		if err := r.addNode(s, v); err != nil {
			return err
		}
	}
	for _, e := range s.edges {
		from, to := s.first+graph.NodeID(e.from), s.first+graph.NodeID(e.to)
		switch kind := slices.Index(edgeKinds, e.kind); {
		case e.kind == "wait":
			r.b.SetDone(from, to)
		case kind >= 0 || e.kind == "":
			r.b.AddEdge(from, to, graph.EdgeKind(max(kind, 0)))
		default:
			return fmt.Errorf("%s: the edge from %q to %q has kind %q, "+
				"which is none of data, control, recorded, weak and wait",
				s.Name, unquote(s.nodes[e.from].id), unquote(s.nodes[e.to].id), e.kind)
		}
	}
	return r.addStoredNotes(s)
}

// addStoredNotes adds the notes that a drawing keeps of its source.
func (r *reader) addStoredNotes(s *digraph) error {
	concerned := s.tagged("notes")
	for _, tag := range s.attrs.with(notePrefix) {
		word, note, _ := strings.Cut(s.attrs[notePrefix+tag], ": ")
		kind := slices.Index(noteKinds, word)
		if kind < 0 {
			return fmt.Errorf("%s: %q must start with one of %s, and a colon",
				s.Name, notePrefix+tag, text.List(noteKinds, len(noteKinds)))
		}
		lines := strings.Split(note, "\n")
		for i, line := range lines {
			if line != "" {
				lines[i] = text.Name(line)
			}
		}
		r.b.Annotate(graph.Note{
			Kind: graph.NoteKind(kind), Text: strings.Join(lines, "\n"), Code: s.attrs[codePrefix+tag],
			Nodes: concerned[tag],
		})
	}
	return nil
}

// tagged returns the nodes that list each tag in an attribute.
func (s *digraph) tagged(attr string) map[string][]graph.NodeID {
	nodes := map[string][]graph.NodeID{}
	for i, v := range s.nodes {
		for _, tag := range fields(v.attrs[attr]) {
			nodes[tag] = append(nodes[tag], s.first+graph.NodeID(i))
		}
	}
	return nodes
}

// addSteps adds the user's steps, or else the files'.
func (r *reader) addSteps(files []format.File) error {
	if len(r.opts.Targets) > 0 {
		find := func(name string) []graph.NodeID { return r.named[name] }
		return format.AddSteps(&r.b, files, r.opts, find, maps.Keys(r.named))
	}
	r.addFetches("steps", stepPrefix, r.b.AddStep)
	r.addFetches("fetches", outputPrefix, r.b.AddOutput)
	return nil
}

// addFetches adds the sets of nodes that share a tag in an attribute.
func (r *reader) addFetches(attr, prefix string, add func(name string, targets ...graph.NodeID)) {
	names, targets := attrs{}, map[string][]graph.NodeID{}
	for _, s := range r.digraphs {
		for tag, ids := range s.tagged(attr) {
			targets[tag], names[tag] = append(targets[tag], ids...), tag
		}
		for _, tag := range s.attrs.with(prefix) {
			names[tag] = s.attrs[prefix+tag]
		}
	}
	for _, tag := range names.with("") {
		add(names[tag], targets[tag]...)
	}
}
