// Package flight reads the dumps of PyTorch's Flight Recorder, pickled or in
// JSON. Each is the order in which one rank launched its collectives.
package flight

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/format/jsonscan"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// Format reads dumps. They cannot be rewritten.
var Format = format.Format{Name: "PyTorch Flight Recorder dumps", Sniff: sniff, Read: read, Salvages: true, Consumes: true}

// sniff looks for the keys that only a dump starts with.
func sniff(data []byte) bool {
	head := data[:min(len(data), 1<<16)]
	if len(data) > 2 && data[0] == opProto && 2 <= data[1] && data[1] <= 5 {
		return slices.ContainsFunc([]string{"pg_config", "pg_status", "profiling_name", "collective_seq_id"}, func(key string) bool {
			return bytes.Contains(head, []byte(key))
		})
	}
	s := jsonscan.Scanner{Data: head}
	for key := range s.Members() {
		switch key {
		case "pg_config", "pg_status", "nccl_comm_state", "comm_lib_version", "nccl_version":
			return true
		case "entries":
			return bytes.Contains(head, []byte(`"process_group"`)) || bytes.Contains(head, []byte(`seq_id"`)) || bytes.Contains(head, []byte(`"pg_config"`))
		}
		s.Skip()
	}
	return false
}

// A job is the dumps of all ranks, on their way into a graph.
type job struct {
	graph.Builder
	dumps      []*dump // those that could be read, by rank
	byRank     map[int]*dump
	given      map[int]bool // the ranks that left a file
	size       int          // one more than the greatest rank that there is a sign of
	everyone   []int
	groups     []*group
	groupNames []string // those that --group may have
	doubts     map[string]int
	labels     map[label][2]string
	waiting    waiting
	stopped    waiting // in a call that may have failed
	skipShapes bool
	recounted  bool // transfers were counted from the first unfinished one
}

func read(files []format.File, opts format.Options) (*format.Document, error) {
	if len(opts.Targets) > 0 {
		return nil, errors.New("--target does not apply to Flight Recorder dumps, which show what already ran")
	}
	if err := refuseTwins(files); err != nil {
		return nil, err
	}
	size := 0
	for i := range files {
		size += len(files[i].Data)
	}
	dumps, errs := make([]*dump, len(files)), make([]error, len(files))
	first := format.Each(len(files), opts.Progress, func(i int) error {
		dumps[i], errs[i] = parse(&files[i])
		files[i].Data = nil
		return errs[i]
	})
	if size > 8<<20 {
		runtime.GC() // so that the graph takes the place of the files' bytes
	}
	j := &job{byRank: map[int]*dump{}, given: map[int]bool{}, doubts: map[string]int{}, labels: map[label][2]string{}, skipShapes: opts.SkipShapes}
	var lost []int
	for i, rank := range j.ranksOf(files, dumps) {
		j.given[rank] = true
		j.expect([]int{rank})
		if errs[i] != nil {
			j.doubt("damage", "rank %d was left out: %v", rank, errs[i])
			lost = append(lost, rank)
			continue
		}
		dumps[i].rank, j.byRank[rank], j.dumps = rank, dumps[i], append(j.dumps, dumps[i])
	}
	if j.dumps == nil {
		return nil, first
	}
	if len(lost) > maxDoubts {
		j.AddNote(graph.Doubt, fmt.Sprintf("in all, the dumps of %s could not be read", text.Ranks(lost)))
	}
	if err := j.findGroups(opts.Groups); err != nil {
		return nil, err
	}
	j.align()
	j.addNodes()
	j.SetTraits(graph.Traits{Prefix: true})
	j.AddNote(graph.Extent, format.Recorded)
	g, err := j.Build()
	if err != nil {
		return nil, err
	}
	return &format.Document{Graph: g, Groups: j.groupNames}, nil
}

var (
	lastNumber = regexp.MustCompile(`(\d+)\D*$`)
	extension  = regexp.MustCompile(`(\.json|\.pkl|\.pickle)?(\.gz)?$`)
)

// refuseTwins keeps two forms of one rank's dump from posing as two ranks.
func refuseTwins(files []format.File) error {
	seen := map[string]string{}
	for _, f := range files {
		stem := extension.ReplaceAllString(f.Name, "")
		if twin, ok := seen[stem]; ok {
			return fmt.Errorf("%s and %s are dumps of one rank; pass one for each rank, and prefer the pickle", twin, f.Name)
		}
		seen[stem] = f.Name
	}
	return nil
}

// ranksOf corrects the numbers in the files' names where the dumps know better.
func (j *job) ranksOf(files []format.File, dumps []*dump) []int {
	ranks := make([]int, len(files))
	for i, f := range files {
		ranks[i] = f.Rank
	}
	// A file that is alone has no others to differ from.
	if match := lastNumber.FindStringSubmatch(filepath.Base(files[0].Name)); match != nil && len(files) == 1 {
		if n, err := strconv.Atoi(match[1]); err == nil && n < maxRank {
			ranks[0] = n
		}
	}
	for _, d := range dumps {
		if d == nil {
			continue
		}
		// A file for each rank, but other numbers: they count from 1, or are pids.
		// Numbers that start at 0 are ranks, among which one is missing.
		world, _ := parseRanks(cmp.Or(d.config["0"], d.config[""]))
		if len(world) == len(files) && slices.Max(world) == len(world)-1 && slices.Min(ranks) > 0 {
			j.AddNote(graph.Assumption, fmt.Sprintf("the files, whose numbers are no ranks, are in order of rank, from %s", files[0].Name))
			return slices.Sorted(slices.Values(world))
		}
		break
	}
	return ranks
}

// maxDoubts bounds the doubts of one kind, since a thousand ranks may share it.
const maxDoubts = 5

func (j *job) doubt(kind, text string, args ...any) {
	limit := 1
	if kind == "damage" {
		limit = maxDoubts
	}
	if j.doubts[kind]++; j.doubts[kind] <= limit {
		j.AddNote(graph.Doubt, fmt.Sprintf(text, args...))
	}
}
