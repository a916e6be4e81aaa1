// Package graphfile reads the graphs that frameworks write, and writes them back
// with control edges added and every other byte kept.
//
// An input is a file, a SavedModel, or a directory of per-rank files or
// SavedModels. The format is told from the content, which may be gzipped and, if
// it is text, in UTF-8 or in UTF-16 with a byte order mark. A file may hold at most
// 2 GiB after gunzip.
//
// Where there is no graph, the inputs may be what a job left behind: its logs, of any size,
// its profiler traces and its dumps, in any mix.
//
// When an input is refused, schedule.FindingOf gives the error's code and its advice.
package graphfile

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/report"
)

// Options say what the files do not. The zero Options is the default.
type Options struct {
	// Targets lists, for each step, the names of the nodes that it fetches.
	Targets [][]string
	// Ops says which kind of collective each custom op type is. A type that no
	// file has is an error.
	Ops map[string]graph.Kind
	// Groups gives the members of groups whose files omit them. A group that no
	// file has is an error.
	Groups map[string][]int
	// Subset says that the files are only part of a job that is also read whole,
	// so that Ops and Groups may name what only the other part has.
	Subset bool
	// SkipShapes lets a reader leave out the types and shapes of compute nodes,
	// which only listings and cost estimates need.
	SkipShapes bool
	// SkipSettled lets a reader of recorded calls leave out those whose members agree, and that
	// no order holds up. The graph is then only good for verifying, under the default model.
	SkipSettled bool
	// SkipOffsets leaves byte offsets out of the nodes' places, for content that was
	// made in memory and that no user could look into.
	SkipOffsets bool
	// Progress, if not nil, hears how much of the work is done. It is called from
	// one goroutine at a time, and the fraction done never falls.
	Progress func(done, total int)
	// Stdin is what the path "-" reads. It defaults to os.Stdin.
	Stdin io.Reader
}

// A Set is the files of one job, and the graph that they hold together.
// It is safe for concurrent use.
type Set struct {
	doc     *format.Document
	format  *format.Format
	inputs  []*input
	tree    bool // it is saved as a directory
	notes   []finding.Cause
	skipped []string
	copies  []copyDir // among those skipped
}

// Read reads the files of one job with the default Options.
func Read(paths ...string) (*Set, error) { return Options{}.Read(paths...) }

// Parse reads one file's content with the default Options.
func Parse(name string, data []byte) (*Set, error) { return Options{}.Parse(name, data) }

// Read joins the files of one job into a graph. Where files do not number their
// ranks, they are numbered by the part of their names that differs, or else in
// the order given. One rank's file alone means that every rank runs it.
func (o Options) Read(paths ...string) (*Set, error) {
	if len(paths) == 0 {
		return nil, errors.New("no input was given")
	}
	s := new(Set)
	if err := s.list(paths); err != nil {
		return nil, err
	}
	o.load(s.inputs)
	return s.parse(o)
}

// Parse reads one file's content; the name is for messages. The Set and its
// graph point into data, which must not change afterwards.
func (o Options) Parse(name string, data []byte) (*Set, error) {
	in := &input{File: format.File{Name: name}}
	in.decode(data)
	return (&Set{inputs: []*input{in}}).parse(o)
}

// A File is the content of a file, with a name for messages.
type File struct {
	Name string
	Data []byte
}

// Join is Read for files that are in memory, as Parse takes them. Files that do
// not number their ranks are numbered in the order given.
func (o Options) Join(files ...File) (*Set, error) {
	if len(files) == 0 {
		return nil, errors.New("no input was given")
	}
	s := new(Set)
	for _, f := range files {
		in := &input{File: format.File{Name: f.Name}}
		in.decode(f.Data)
		s.inputs = append(s.inputs, in)
	}
	return s.parse(o)
}

func (s *Set) parse(o Options) (*Set, error) {
	defer closePipes(slices.Clone(s.inputs))
	if exhibits := s.examine(); len(exhibits) > 0 {
		return s.parseEvidence(o, exhibits)
	}
	return s.parseGraphs(o)
}

func (s *Set) parseGraphs(o Options) (*Set, error) {
	if err := s.choose(); err != nil {
		return nil, err
	}
	number(s.inputs)
	files := make([]format.File, len(s.inputs))
	for i, in := range s.inputs {
		files[i] = in.File
		files[i].SkipOffsets = o.SkipOffsets
	}
	opts := format.Options{
		Targets: o.Targets, Ops: o.Ops, Groups: o.Groups, SkipShapes: o.SkipShapes, SkipSettled: o.SkipSettled,
	}
	if o.Progress != nil { // loading was the first half
		opts.Progress = func(done, total int) { o.Progress(total+done, 2*total) }
	}
	var err error
	if s.doc, err = s.format.Read(files, opts); err != nil {
		return nil, err
	}
	if err := o.checkUse(s); err != nil {
		return nil, err
	}
	if err := o.checkCopies(s); err != nil {
		return nil, err
	}
	if lacking := s.doc.Incomplete; lacking != nil && s.doc.Edits != nil {
		s.doc.Edits = func(graph.Patch) ([][]format.Edit, error) {
			return nil, fmt.Errorf("ordering only some ranks could make the job hang: %w", lacking)
		}
	}
	return s, nil
}

// Graph returns the graph of all the files.
func (s *Set) Graph() *graph.Graph { return s.doc.Graph }

// Format names the files' format, as in "lockstep JSON".
func (s *Set) Format() string { return s.format.Name }

// Files returns the names of the files, in the order that Rewrite numbers them.
func (s *Set) Files() []string {
	names := make([]string, len(s.inputs))
	for i, in := range s.inputs {
		names[i] = in.Name
	}
	return names
}

// Notes says what Read passed over in directories. Show them to the user.
func (s *Set) Notes() []string { return word(s.notes) }

// Skipped returns the path of everything in a directory that Read passed over.
// That includes hidden files, which [Set.Notes] leaves out.
func (s *Set) Skipped() []string { return s.skipped }

// word puts notes into words. It returns nil if there are none.
func word(notes []finding.Cause) (lines []string) {
	for _, cause := range notes {
		lines = append(lines, report.Library.Line(cause))
	}
	return lines
}
