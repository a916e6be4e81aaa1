// Package lockjson reads and rewrites the lockstep JSON format, which
// docs/formats.md defines.
package lockjson

import (
	"bytes"
	"errors"
	"fmt"
	"iter"
	"maps"
	"math"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/format/jsonscan"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/report"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// Format is the lockstep JSON format.
var Format = format.Format{Name: "lockstep JSON", Sniff: sniff, Read: read}

func sniff(data []byte) bool {
	s := jsonscan.Scanner{Data: data}
	if s.Peek() != '{' {
		return false
	}
	named := false
	for key := range s.Members() {
		// A file may lack its version, or end before it.
		if key == "lockstep" || key == "groups" && s.Peek() == '{' ||
			(key == "ranks" || key == "nodes") && listsObjects(s) {
			return true
		}
		named = named || bytes.Contains(data, []byte(`"lockstep"`))
		if !named {
			return false
		}
		s.Skip()
	}
	_, err := s.Err()
	return named && err != nil
}

func listsObjects(s jsonscan.Scanner) bool {
	for range s.Elements() {
		return s.Peek() == '{'
	}
	return false
}

// A reader joins the files of one job.
type reader struct {
	jsonscan.Scanner // of the current file
	file             *format.File
	lines            format.Lines

	opts   format.Options
	alone  bool // there is only one file
	spmd   bool // nodes get rank 0
	b      graph.Builder
	layout layout
	unread int // bytes in the files after this one

	groups  groups
	members *format.Members
	ranks   map[int]graph.Pos // where each is listed
	targets map[string][]graph.NodeID
	local   // of the current rank
	ops     int
	edges   int
	hasPeer bool

	notes   format.Notes
	slips   *format.Slips
	extras  []format.Field // of the current node; one with no Name holds ops
	details []detail       // of the current node
	held    node           // the node whose extras are being judged
	heldHas func(field string) bool
	ownRank int // where the current file has a "rank" of its own, or 0
}

func read(files []format.File, opts format.Options) (*format.Document, error) {
	r, err := parse(files, opts, false)
	if err != nil {
		return nil, err
	}
	rank, lone := r.loneRank()
	if lone {
		if rank != 0 { // only now is it known that the nodes need rank 0
			if r, err = parse(files, opts, true); err != nil {
				return nil, err
			}
		}
		r.assumeAllRun(rank)
	}
	r.b.SetTraits(graph.Traits{SPMD: r.spmd, Lone: lone})
	r.doubtJob()
	for _, g := range r.groups.list {
		r.b.AddGroup(g.Group)
	}
	doc := &format.Document{Groups: r.members.Names()}
	if !r.alone { // one file that lists its groups lacks nothing that could meet them
		doc.Incomplete = r.members.NoteGap(&r.notes, slices.Collect(maps.Keys(r.ranks)))
	}
	r.notes.Annotate(&r.b)
	targets := format.NewTargets(opts)
	for _, step := range targets.Steps(func(name string) []graph.NodeID { return r.targets[name] }) {
		r.b.AddStep(step.Name, step.Targets...)
	}
	g, err := r.b.Build()
	if err != nil {
		return nil, r.groups.place(err)
	}
	if err := targets.Check(files, eachNode(g, g.Name)); err != nil {
		return nil, err
	}
	l := r.layout
	l.graph = g
	doc.Graph, doc.Edits = g, l.edits
	doc.OpTypes = eachNode(g, func(id graph.NodeID) string { return g.Node(id).Type })
	return doc, nil
}

// eachNode yields one field of every node.
func eachNode(g *graph.Graph, field func(graph.NodeID) string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for id := range graph.NodeID(g.Len()) {
			if !yield(field(id)) {
				return
			}
		}
	}
}

func parse(files []format.File, opts format.Options, spmd bool) (*reader, error) {
	r := &reader{
		opts: opts, alone: len(files) == 1, spmd: spmd, ranks: map[int]graph.Pos{}, members: format.NewMembers(opts),
		targets: map[string][]graph.NodeID{},
	}
	r.slips = format.NewSlips(&r.notes, finding.JSON)
	r.heldHas = func(field string) bool { return r.held.has&fieldOf(field) != 0 }
	for _, step := range opts.Targets {
		for _, name := range step {
			r.targets[name] = nil
		}
	}
	for _, f := range files {
		r.unread += len(f.Data)
	}
	for i := range files {
		f := &files[i]
		r.b.ShareText(format.String(f.Data))
		r.Scanner, r.file, r.lines = jsonscan.Scanner{Data: f.Data}, f, format.Lines{Data: f.Data}
		r.unread -= len(f.Data)
		r.layout.files = append(r.layout.files, fileLayout{data: f.Data, first: graph.NodeID(r.b.Len())})
		r.readFile()
		offset, err := r.Err()
		if _, placed := errors.AsType[report.Error](err); placed {
			return nil, err
		} else if err != nil {
			return nil, f.ErrorAt(offset, "%w", err)
		}
		if opts.Progress != nil {
			opts.Progress(i+1, len(files))
		}
	}
	return r, r.completeGroups()
}

func (r *reader) failf(offset int, cause string, args ...any) {
	r.Fail(offset, fmt.Errorf(cause, args...))
}

func (r *reader) failed() bool {
	_, err := r.Err()
	return err != nil
}

func (r *reader) pos(offset int) graph.Pos {
	return graph.Pos{File: r.file.Name, Line: r.lines.At(offset)}
}

// found skips a value, and returns its start for use in a message.
func (r *reader) found() string {
	r.Peek()
	start := r.Pos
	r.Skip()
	return r.excerpt(start)
}

// excerpt shows the value that was read from start.
func (r *reader) excerpt(start int) string {
	const most = 40
	value := r.Data[start:r.Pos]
	shown := bytes.Join(bytes.Fields(value[:min(len(value), most)]), []byte{' '})
	if len(value) > most {
		shown = append(bytes.ToValidUTF8(shown, nil), "..."...)
	}
	return text.Name(string(shown))
}

// opens checks that the next value is an object or a list.
func (r *reader) opens(opener byte, rule string) bool {
	if r.Peek() == opener {
		return true
	}
	at := r.Pos
	r.failf(at, "%s, not %s", rule, r.found())
	return false
}

// rankNumber reads a value, and reports whether it can be a rank.
func (r *reader) rankNumber() (int, bool) {
	n, ok := r.Int()
	return int(n), ok && n >= 0 && n <= math.MaxInt32
}

func (r *reader) readFile() {
	r.Peek()
	start, seen := r.Pos, map[string]bool{}
	for key := range r.Members() {
		at := r.Pos
		if seen[key] {
			r.failf(r.KeyPos, "%q is given twice", key)
		}
		switch key {
		case "lockstep":
			if v, ok := r.Int(); !ok || v != 1 {
				r.failf(at, `"lockstep" is %s, but the only version that this program reads is the number 1`,
					r.excerpt(at))
			}
		case "groups":
			r.readGroups()
		case "ranks", "nodes":
			if seen["ranks"] || seen["nodes"] {
				r.failf(r.KeyPos, `a file has "ranks" or "nodes", not both`)
			}
			r.readProgram(key)
		default:
			r.skipOuter(key, "groups", "ranks", "nodes")
			continue
		}
		seen[key] = true
	}
	r.End()
	if r.ownRank > 0 && seen["nodes"] {
		r.notes.AddAt(finding.Site{Place: r.pos(r.ownRank)}, finding.FileRankIgnored{})
	}
	r.ownRank = 0
	switch {
	case !seen["lockstep"]:
		r.failf(start, `the version is missing: add "lockstep": 1`)
	case !seen["ranks"] && !seen["nodes"]:
		r.failf(start, `the file has neither "ranks" nor "nodes"`)
	}
}

func (r *reader) readProgram(key string) {
	switch {
	case key == "nodes" && r.alone:
		r.spmd = true
		r.readNodes(0)
	case key == "nodes":
		r.claim(r.file.Rank, r.Pos)
		r.readNodes(r.file.Rank)
	case r.opens('[', `"ranks" must be a list`):
		for at := range r.Elements() {
			r.readRank(at)
		}
	}
}

func (r *reader) readRank(start int) {
	if !r.opens('{', `each of "ranks" must be an object`) {
		return
	}
	rank, nodes, done := -1, -1, false
	for key := range r.Members() {
		at := r.Pos
		switch {
		case key == "rank" && rank >= 0, key == "nodes" && nodes >= 0:
			r.failf(r.KeyPos, "%q is given twice", key)
		case key == "rank":
			var ok bool
			if rank, ok = r.rankNumber(); !ok {
				r.failf(at, `"rank" must be a whole number from 0 to %d, not %s`, math.MaxInt32, r.excerpt(at))
			}
			r.claim(rank, at)
		case key == "nodes" && rank >= 0:
			nodes, done = at, true
			r.readNodes(rank)
		case key == "nodes":
			nodes = at
			r.Skip()
		default:
			r.skipOuter(key, "groups", "nodes")
		}
	}
	switch {
	case rank < 0:
		r.failf(start, `this entry of "ranks" has no "rank"`)
	case nodes < 0:
		r.failf(start, `rank %d has no "nodes"`, rank)
	case !done && !r.failed(): // sorted keys put the nodes before their rank
		end := r.Pos
		r.Pos = nodes
		r.readNodes(rank)
		r.Pos = max(r.Pos, end)
	}
}

func (r *reader) claim(rank, at int) {
	if first, ok := r.ranks[rank]; ok {
		r.failf(at, "rank %d is listed twice; the first is at %v", rank, first)
	}
	r.ranks[rank] = r.pos(at)
}
