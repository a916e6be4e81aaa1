// Package agree plans a job whose ranks each hold only their own graph. Its two
// halves are functions over bytes, so that anything can carry them: each rank
// makes a summary, and one turns all the summaries into an answer for each.
//
// A graph built in memory is summarised whole, less its tensors' contents. A
// file is sent as it is, since only its reader can join it with the others: read
// alone, it shows groups whose members are guesses.
package agree

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/graph/graphfile"
	"github.com/lockstep-sched/lockstep/internal/job/meet"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/model/flat"
	"github.com/lockstep-sched/lockstep/internal/report"
	"github.com/lockstep-sched/lockstep/schedule"
)

// A Summary is what a rank sends: a graph, or else a file and how to read it.
type Summary struct {
	Graph *flat.Graph

	File graphfile.File
	Read reading
}

// reading is the part of graphfile.Options that changes a graph.
type reading struct {
	Targets [][]string
	Ops     map[string]graph.Kind
	Groups  map[string][]int
}

// SummarizeGraph returns the summary of a rank's graph.
func SummarizeGraph(g *graph.Graph, audience report.Audience) ([]byte, error) {
	f := flat.From(g)
	f.Notes = nil
	for _, n := range g.Notes() {
		f.Notes = append(f.Notes, audience.Freeze(n))
	}
	return meet.Encode("summary", Summary{Graph: f})
}

// SummarizeFile returns the summary of a rank's file.
func SummarizeFile(f graphfile.File, opts graphfile.Options) ([]byte, error) {
	s := Summary{File: f}
	if len(opts.Targets) > 0 {
		s.Read.Targets = opts.Targets
	}
	if len(opts.Ops) > 0 {
		s.Read.Ops = opts.Ops
	}
	if len(opts.Groups) > 0 {
		s.Read.Groups = opts.Groups
	}
	data, err := meet.Encode("summary", s)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", f.Name, err)
	}
	return data, nil
}

// A Job is what the summaries of ranks 0, 1, 2 and so on describe together.
type Job struct {
	Graph *graph.Graph
	// Shared means that every rank holds all of Graph.
	Shared bool
	// First holds the ID of each rank's first node, if graphs were joined.
	First []graph.NodeID

	size  int
	files *graphfile.Set // if files were
}

// Join joins the ranks' summaries.
// Only the overlap policy needs the shapes of compute nodes, so only it has them read.
func Join(summaries [][]byte, policy schedule.Policy) (*Job, error) {
	if len(summaries) == 0 {
		return nil, errors.New("no summary was given")
	}
	all := make([]Summary, len(summaries))
	for rank, data := range summaries {
		s := &all[rank]
		if err := meet.Decode("summary", data, s); err != nil {
			return nil, fmt.Errorf("the summary of rank %d: %w", rank, err)
		}
		if (s.Graph == nil) != (all[0].Graph == nil) {
			return nil, fmt.Errorf("of ranks 0 and %d, one holds a single file and the other does not", rank)
		}
		if !reflect.DeepEqual(s.Read, all[0].Read) {
			return nil, fmt.Errorf("ranks 0 and %d read their files with different targets, ops or groups", rank)
		}
	}
	if all[0].Graph != nil {
		return joinGraphs(all)
	}
	return joinFiles(all, policy)
}

func joinGraphs(all []Summary) (job *Job, err error) {
	job = &Job{Shared: true, size: len(all)}
	graphs := make([]*flat.Graph, len(all))
	for rank, s := range all {
		graphs[rank], job.Shared = s.Graph, job.Shared && flat.Same(s.Graph, all[0].Graph)
	}
	if job.Shared {
		job.Graph, err = graphs[0].Build()
	} else {
		job.Graph, job.First, err = flat.Join(graphs)
	}
	return job, err
}

func joinFiles(all []Summary, policy schedule.Policy) (job *Job, err error) {
	job = &Job{Shared: true, size: len(all)}
	files, named := make([]graphfile.File, len(all)), map[string]bool{}
	for rank, s := range all {
		files[rank], named[s.File.Name] = s.File, true
		job.Shared = job.Shared && bytes.Equal(s.File.Data, all[0].File.Data)
	}
	if job.Shared {
		files = files[:1]
	} else if len(named) < len(files) {
		for rank := range files {
			files[rank].Name = fmt.Sprintf("rank %d's %s", rank, files[rank].Name)
		}
	}
	read := all[0].Read
	opts := graphfile.Options{
		Targets: read.Targets, Ops: read.Ops, Groups: read.Groups, SkipShapes: policy != schedule.Overlap,
	}
	job.files, err = opts.Join(files...)
	if err != nil {
		return nil, err
	}
	job.Graph = job.files.Graph()
	return job, nil
}

// IsPart reports whether a graph is only one process's part of its job.
func IsPart(g *graph.Graph) bool {
	if traits := g.Traits(); traits.SPMD || traits.Partial {
		return traits.Lone || traits.Partial
	}
	ranks := map[int]bool{}
	for id := range graph.NodeID(g.Len()) {
		if g.Communicates(id) {
			ranks[g.Rank(id)] = true
		}
	}
	// A rank with no collective must come too, so that its peers hear of the mismatch.
	return len(ranks) == 0 || len(ranks) == 1 && len(g.Ranks()) > 1
}

// CheckRanks refuses a graph that is not for exactly ranks 0 to size-1.
func CheckRanks(g *graph.Graph, size int) error { return checkRanks(g, size, false) }

// CheckRanksToRun is CheckRanks for a caller that could resize an SPMD graph.
func CheckRanksToRun(g *graph.Graph, size int) error { return checkRanks(g, size, g.Traits().SPMD) }

func checkRanks(g *graph.Graph, size int, resizable bool) error {
	ranks := g.Ranks()
	if len(ranks) == size && slices.Max(ranks) == size-1 {
		return nil
	}
	return report.Error{Cause: finding.RanksDiffer{Ranks: ranks, Processes: size, Resizable: resizable}}
}
