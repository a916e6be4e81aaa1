// Package format is the contract between graphfile and the readers of each file
// format, and holds what those readers share.
//
// Readers keep the graph flat and acyclic. They copy a function that communicates into each call site, unroll a
// loop until its last iteration stands for all later ones, and draw only the dependencies that the framework really
// has.
//
// # Adding a format
//
//  1. Make a package here with a [Format], whose Sniff knows the files and whose Read fills a graph.Builder.
//     Package lockjson is the plainest example. Report bad input with [File.ErrorAt], and nest no deeper than
//     [MaxDepth].
//  2. Use [AddSteps] for --target, [Members] for groups, and [Notes] for what the reader cannot be sure of. What it
//     does not understand must be a doubt, and never be skipped.
//  3. To let it be rewritten, keep the offsets of the nodes, and return Document.Edits.
//  4. List it in graph/graphfile/formats.go, add a fuzz test, and describe it in docs/formats.md.
//
// A source of traces fills one trace.Trace for each rank, sets its Limits, and calls Job.Align, as package flight
// does. It sets Format.Parse, so that its files are never all in memory, and adds a finding.Source with its advice
// in report/trace.go.
package format

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"sync"

	"github.com/lockstep-sched/lockstep/graph"
)

// MaxDepth bounds the nesting that any reader accepts.
const MaxDepth = 1000

// SavedModelFiles are the names that a SavedModel's graph may have, as TensorFlow prefers them.
var SavedModelFiles = []string{"saved_model.pb", "saved_model.pbtxt"}

// A File is one input.
type File struct {
	Name string // for messages
	// Data is the content, gunzipped, without a byte order mark, and in UTF-8
	// if it was UTF-16. It never changes, so strings may point into it.
	Data []byte
	// Rank is the number in the part of the name that differs between the
	// files, or else the file's place among them. Files come sorted by it.
	Rank int
	// Listed is set if the file was found in a directory, not named by the user.
	Listed bool
	// SkipOffsets is set if no user could look up a byte of it.
	SkipOffsets bool
	// Damage, if not nil, says why Data is only the start of the content.
	// Only a Format that Salvages is given such a file.
	Damage error
	// Parsed, if not nil, is what Format.Parse made of the Data.
	Parsed any
	// Common, if not nil, is shared by the files of a job, for Format.Parse to keep what repeats.
	Common *sync.Map
}

// Options are what the user says that the files do not.
type Options struct {
	Targets     [][]string            // the node names of each step
	Ops         map[string]graph.Kind // custom collectives, by op type
	Groups      map[string][]int      // members, by group name
	SkipSettled bool                  // recorded calls that cannot bear on a verdict need no nodes
	SkipShapes  bool                  // types and shapes are wanted only for ops
	Progress    func(done, total int) // nil, or called from one goroutine at a time
}

// A Format reads one kind of file.
type Format struct {
	Name string // as in "TensorFlow GraphDef"
	// Sniff tells from the start of a file whether it is of this format. It
	// accepts a damaged one where it can, so that Read can say what is wrong.
	Sniff func(data []byte) bool
	// Read joins the files of one job into a graph.
	Read func(files []File, opts Options) (*Document, error)
	// MaxSize, unless 0, is the most bytes that Read takes of a file, so that no more is gunzipped.
	MaxSize int64
	// Salvages is set if Read makes the best of empty, damaged and unrecognised
	// files among good ones, and reports them as doubts.
	Salvages bool
	// Parse, if not nil, may be called on a file as soon as it is loaded, so that the
	// files of a large job are never all in memory. Read then gets the result in place of
	// the Data, which is overwritten. Such a format has no Edits.
	Parse func(f *File) any
	// Calls is the format's word for what Options.Ops names, if that is not "op type".
	Calls string
}

// OpType returns the format's word for what Options.Ops names.
func (f *Format) OpType() string { return cmp.Or(f.Calls, "op type") }

// A Document is a graph together with the way back to its files.
type Document struct {
	Graph *graph.Graph
	// Edits returns, for each file, the changes that write a patch into it.
	// It is nil for a format that cannot hold edges.
	Edits func(p graph.Patch) ([][]Edit, error)
	// Additions lists the same changes in JSON, for a graph that is live in its
	// framework. It is nil for a format that has no such graphs.
	Additions func(p graph.Patch) ([]byte, error)
	// OpTypes yields, with any repeats, what Options.Ops may name. It is nil for a
	// format that has no custom ops.
	OpTypes iter.Seq[string]
	// Groups holds the names that Options.Groups may have.
	Groups []string
	// Incomplete, if not nil, says which rank's graph is lacking. The others must
	// not gain edges, since that rank would go on in an order of its own.
	Incomplete error
}

// An Edit replaces Data[Start:End] with Text. A file's edits do not overlap,
// and are sorted by Start.
type Edit struct {
	Start, End int
	Text       []byte
}

// ErrTooDeep is the cause when input passes MaxDepth.
var ErrTooDeep = fmt.Errorf("nested more than %d levels deep", MaxDepth)

// ErrTruncated is the cause when input stops in the middle of something.
var ErrTruncated = errors.New("the file ends too soon")
