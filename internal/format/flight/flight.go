// Package flight reads the dumps of PyTorch's Flight Recorder, pickled or in
// JSON. Each is the order in which one rank launched its collectives.
package flight

import (
	"bytes"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/jsonscan"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// Format reads dumps. They cannot be rewritten.
var Format = format.Format{Name: "PyTorch Flight Recorder dumps", Sniff: sniff, Read: read, Salvages: true}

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
	dumps     []*dump // those that could be read, by rank
	byRank    map[int]*dump
	given     map[int]bool // the ranks that left a file
	size      int          // one more than the greatest rank that there is a sign of
	everyone  []int
	groups    []*group
	doubts    map[string]int
	labels    map[label][2]string
	waiting   waiting
	recounted bool // transfers were counted from the first unfinished one
}

func read(files []format.File, opts format.Options) (*format.Document, error) {
	if len(opts.Targets) > 0 {
		return nil, errors.New("--target does not apply to Flight Recorder dumps, which show what already ran")
	}
	dumps, errs := make([]*dump, len(files)), make([]error, len(files))
	first := format.Each(len(files), opts.Progress, func(i int) error {
		dumps[i], errs[i] = parse(&files[i])
		return errs[i]
	})
	j := &job{byRank: map[int]*dump{}, given: map[int]bool{}, doubts: map[string]int{}, labels: map[label][2]string{}}
	var lost []int
	for i, rank := range ranksOf(files) {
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
	g, err := j.Build()
	if err != nil {
		return nil, err
	}
	return &format.Document{Graph: g}, nil
}

var lastNumber = regexp.MustCompile(`(\d+)\D*$`)

// ranksOf also numbers a file that is alone, which has no others to differ from.
func ranksOf(files []format.File) []int {
	ranks := make([]int, len(files))
	for i, f := range files {
		ranks[i] = f.Rank
	}
	if match := lastNumber.FindStringSubmatch(filepath.Base(files[0].Name)); match != nil && len(files) == 1 {
		if n, err := strconv.Atoi(match[1]); err == nil && n < maxRank {
			ranks[0] = n
		}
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

func (d *dump) describe(r record) string {
	return fmt.Sprintf("%s #%d of group %q", text.Name(d.calls[r.call].short), r.seq, d.groups[r.group].name)
}

// A label is what makes a node's name and key, which the ranks then share.
type label struct {
	short      string
	seq, index int32 // the index is its place in a batch
}

func (j *job) label(l label) (name, key string) {
	words, ok := j.labels[l]
	if !ok {
		if words[1] = strconv.Itoa(int(l.seq)); l.index > 0 {
			words[1] += "." + strconv.Itoa(int(l.index))
		}
		words[0] = l.short + "#" + words[1]
		j.labels[l] = words
	}
	return words[0], words[1]
}

func (j *job) addNodes() {
	total := 0
	for _, d := range j.dumps {
		total += len(d.records)
	}
	j.Grow(total, total, total)
	for _, g := range j.groups {
		g.id = j.AddGroup(graph.Group{Name: g.name, Ranks: g.ranks})
	}
	swaps := &swapFinder{leads: map[turn]sighting{}}
	framed := true
	for _, d := range j.dumps {
		j.addRank(d, swaps)
		swaps.endRank()
		framed, d.records = framed && (len(d.stacks) > 1 || len(d.records) == 0), nil
	}
	j.noteSwaps(swaps)
	j.noteUnfinished()
	j.AddNote(graph.Assumption, "the dumps were taken once the job had stopped or hung, and ranks agree on what is never recorded: reduce ops, most roots, the splits of an all-to-all, and gloo's sends and receives")
	if !framed {
		j.AddNote(graph.Assumption, "calls of equal size and type were not swapped, which only stack frames could show; the pickled dumps have them")
	}
	if j.recounted {
		j.AddNote(graph.Assumption, "where a ring buffer has wrapped, the first unfinished send is for the first unfinished receive")
	}
}

// addRank chains one rank's records in the order that it launched them. Whether
// it then waited is not recorded, so all are taken to be asynchronous.
func (j *job) addRank(d *dump, swaps *swapFinder) {
	type channel struct {
		group int32
		kind  graph.Kind
		peer  int
	}
	counts := map[channel]int32{}
	previous, launch, batch, index := graph.None, graph.None, 0, int32(0)
	for i, r := range d.records {
		if index++; !r.joined {
			previous, launch, batch, index = max(previous, launch), graph.None, 0, 0
			if i+1 < len(d.records) && d.records[i+1].joined {
				batch = i + 1
			}
		}
		if r.dropped {
			continue
		}
		c, g := &d.calls[r.call], d.groups[r.group].group
		op, l := c.op, label{c.short, r.seq, index}
		if op.Group, op.Batch = g.id, batch; c.root {
			op.Root = d.rank
		}
		if op.Kind.PointToPoint() {
			var ok bool
			if op.Peer, ok = j.peerOf(d, r); !ok {
				continue
			}
			on := channel{r.group, op.Kind, op.Peer}
			counts[on]++
			l.seq, l.index = counts[on], 0
		}
		n := graph.Node{Type: c.name, Rank: d.rank, Pos: graph.Pos{File: d.file.Name, Offset: int(r.offset)}}
		if n.Name, op.Key = j.label(l); r.stack != 0 {
			n.Source = d.stacks[r.stack].source
		}
		id := j.AddOp(n, op)
		if previous != graph.None {
			j.AddEdge(previous, id, graph.Recorded)
		}
		if launch == graph.None {
			launch = id
		}
		if r.stack != 0 && index == 0 && !op.Kind.PointToPoint() {
			swaps.see(sighting{d, r, id})
		}
		if !r.finished {
			j.waiting.see(sighting{d, r, id})
		}
	}
}

// waiting is the ranks that have not finished all that they launched.
type waiting struct {
	first sighting
	ranks []int
}

func (w *waiting) see(s sighting) {
	if w.ranks == nil {
		w.first = s
	}
	if !slices.Contains(w.ranks[max(len(w.ranks)-1, 0):], s.dump.rank) {
		w.ranks = append(w.ranks, s.dump.rank)
	}
}

// noteUnfinished keeps a job that hung from passing for safe, when the cause is
// something that dumps do not show.
func (j *job) noteUnfinished() {
	if j.waiting.ranks == nil {
		return
	}
	s := j.waiting.first
	what := s.dump.describe(s.record)
	if stack := s.stack(); stack != nil {
		what += " (" + text.Name(stack.source) + ")"
	}
	cause := "a root that differs, the network, or a job that was still running"
	if s.dump.groups[s.record.group].inferred {
		cause = "a member that never logged the group; list the members with --group NAME=RANKS"
	}
	j.AddNote(graph.Doubt, fmt.Sprintf("work is unfinished on %s: rank %d waits in %s; if no finding explains that, suspect %s",
		text.Ranks(j.waiting.ranks), s.dump.rank, what, cause), s.node)
}
