package joblog

import (
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/evidence"
	"github.com/lockstep-sched/lockstep/internal/text"
)

var lastNumber = text.Pattern(`(\d+)\D*$`)

// addStacks takes each process's last dump, or else the traceback of the call that failed on it.
func (b *builder) addStacks() {
	type identity struct {
		log              *Log
		stream           string
		rank, pid, place int // the last is a task, or without a pid a line
	}
	index := map[identity]int{}
	add := func(e *event, thread *stack) {
		who, name := identity{rank: e.rank}, ""
		switch {
		case e.rank != graph.NoRank:
		case e.pid >= 0:
			who, name = identity{e.log, e.stream, e.rank, e.pid, e.label}, "process "+strconv.Itoa(e.pid)
			if e.stream != "" {
				name += " of " + excerpt(e.stream)
			}
		default:
			who, name = identity{e.log, e.stream, e.rank, -1, e.line}, "the process at "+e.place().String()
		}
		s := evidence.Stack{Rank: e.rank, Name: name, Call: thread.call(), Syncing: thread.syncing(), Place: e.place()}
		if o := thread.origin(); o.Stack != nil {
			s.Source, s.Key = o.Source, o.Stack[0].Key+sourceKey(o.Source)
		}
		if _, ok := index[who]; !ok {
			index[who], b.Stacks = len(b.Stacks), append(b.Stacks, s)
		}
		b.Stacks[index[who]] = s
	}
	for e, x := range records[*exception](b.events) {
		if x.waited && x.frames.call() != "" && e.rank != graph.NoRank {
			add(e, x.frames)
		}
	}
	dumps := b.numberDumps()
	if dumps == nil && len(b.Stacks) < 2 {
		b.Stacks = nil
	}
	for _, e := range dumps {
		add(e, e.record.(*dump).telling())
	}
}

// sourceKey leaves the directories out of the first frame of a source.
func sourceKey(source string) string {
	own, _, _ := strings.Cut(source, ", via ")
	return path.Base(own)
}

// numberDumps returns the dumps of ranks. If none has a rank, and their files, their tasks or
// their local ranks number them from 0 up, each with a number of its own, those are taken for ranks.
func (b *builder) numberDumps() (dumps []*event) {
	for e, d := range records[*dump](b.events) {
		if d.telling() != nil {
			dumps = append(dumps, e)
		}
	}
	for _, numberOf := range []func(*event) int{
		func(e *event) int { return e.label },
		func(e *event) int { return e.local },
		func(e *event) int {
			if m := lastNumber().FindStringSubmatch(filepath.Base(e.log.name)); m != nil {
				return number(m[1])
			}
			return -1
		},
	} {
		byNumber := make([]*event, len(dumps))
		for _, e := range dumps {
			if n := numberOf(e); 0 <= n && n < len(dumps) && e.rank == graph.NoRank {
				byNumber[n] = e
			}
		}
		if !slices.Contains(byNumber, nil) {
			for rank, e := range byNumber {
				e.rank = rank
			}
		}
	}
	return dumps
}
