package joblog

import (
	"path/filepath"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// Most numbers in a log are not ranks in the job: they count within a group, a node or a launcher's
// tasks. These work out the rank of each event, and leave it unknown rather than guess wrongly.

// settleRanks uses what one log shows.
func (l *Log) settleRanks() {
	l.rankByName()
	l.rankByTask()
	l.rankBySlot()
	l.rankByLauncher()
}

// slotOf returns the rank that a record gives its process in some group, and whether that is the world.
func slotOf(record any) (slot int, inWorld, ok bool) {
	switch r := record.(type) {
	case *timeout:
		if r.group != nil {
			return r.group.slot, r.group.isWorld(), true
		}
		return r.slot, false, true
	case *status:
		return r.group.slot, r.group.isWorld(), true
	case *mismatch:
		return r.own.slot, false, true
	case *announcement:
		return r.slot, false, true
	case *barrier:
		return r.slot, false, true
	}
	return 0, false, false
}

var (
	rankInName   = text.Pattern(`(?i)(local|node|lora|group)?[-_]?rank[-_=. ]?(\d+)`)
	rankDir      = text.Pattern(`(?i)^rank[-_=.]?(\d+)$`)
	torchrunPath = text.Pattern(`attempt_(\d+)[/\\](\d+)[/\\][^/\\]+$`)
)

// isHearsay reports whether an event may be about another process than the one that printed it.
func (e *event) isHearsay() bool {
	switch e.record.(type) {
	case *exit, *taskEnd, agent, sign:
		return true
	}
	return false
}

// rankByName takes the rank from the name of a file that only one process can have written.
func (l *Log) rankByName() {
	rank := graph.NoRank
	if m := rankInName().FindStringSubmatch(filepath.Base(l.name)); m != nil && m[1] == "" {
		rank = rankOf(m[2])
	} else if m := rankDir().FindStringSubmatch(filepath.Base(filepath.Dir(l.name))); m != nil {
		rank = rankOf(m[1])
	}
	slots, pids := map[int]bool{}, map[int]bool{}
	for _, e := range l.events {
		switch r := e.record.(type) {
		case *timeout:
			slots[r.slot] = true
		case *mismatch:
			slots[r.own.slot] = true
		case *process:
			pids[r.pid] = true
		case *dump:
			if r.spy && r.telling() != nil {
				pids[e.pid] = true
			}
		}
		if e.rank != graph.NoRank && e.rank != rank && !e.isHearsay() || len(slots) > 1 || len(pids) > 1 {
			return
		}
	}
	for _, e := range l.events {
		if !e.isHearsay() {
			e.rank = rank
		}
	}
}

// rankByTask takes srun's tasks for the ranks of records that count within a subgroup. They must do so
// if one's number is below that of its task, since no task has a rank below its own number.
func (l *Log) rankByTask() {
	slots, inSubgroup := map[int]int{}, false
	for _, e := range l.events {
		if slot, _, ok := slotOf(e.record); ok && e.label >= 0 {
			if old, again := slots[e.label]; again && old != slot || e.rank != graph.NoRank || e.local >= 0 {
				return // a task is a node, or the ranks are known
			}
			slots[e.label], inSubgroup = slot, inSubgroup || slot < e.label
		}
	}
	for _, e := range l.events {
		if _, _, ok := slotOf(e.record); ok && inSubgroup && e.label >= 0 {
			e.rank = e.label
		}
	}
}

// rankBySlot gives a record without a rank its number in its group. Before 2.2, PyTorch prints no other.
func (l *Log) rankBySlot() {
	type message struct {
		callOf
		slot int
		ran  int64
	}
	// Ranks of several groups may print one message, so a repeat of it goes with the latest of them.
	ranked, said := map[int]bool{}, map[message]int{}
	for _, e := range slices.Backward(l.events) {
		if _, _, ok := slotOf(e.record); ok && e.rank != graph.NoRank {
			ranked[e.rank] = true
			if t, ok := e.record.(*timeout); ok {
				said[message{t.call(), t.slot, t.ran}] = e.rank
			}
		}
	}
	l.events = slices.DeleteFunc(l.events, func(e *event) (drop bool) {
		slot, inWorld, ok := slotOf(e.record)
		t, isTimeout := e.record.(*timeout)
		if !ok || e.rank != graph.NoRank {
			if isTimeout {
				said[message{t.call(), t.slot, t.ran}] = e.rank
			}
			return false
		}
		if isTimeout && !inWorld {
			if rank, repeats := said[message{t.call(), t.slot, t.ran}]; repeats { // as after "what():"
				e.rank = rank
				return false
			}
		}
		e.rank, e.guessed = slot, !inWorld
		return e.guessed && ranked[slot]
	})
}

// rankByLauncher learns from the lines that have both what a launcher's numbers mean.
func (l *Log) rankByLauncher() {
	type node struct {
		stream string
		label  int
	}
	offsets, seen := map[node]int{}, map[int]bool{} // an offset is a node's first rank, or -1 if its lines disagree
	labelIsRank, labelShown := true, false
	for _, e := range l.events {
		if e.rank == graph.NoRank || e.isHearsay() {
			continue
		}
		seen[e.rank] = true
		if e.label >= 0 {
			labelIsRank, labelShown = labelIsRank && e.label == e.rank, labelShown || e.label > 0
		}
		if at := (node{e.stream, e.label}); e.local >= 0 {
			if old, ok := offsets[at]; !ok {
				offsets[at] = e.rank - e.local
			} else if old != e.rank-e.local {
				offsets[at] = -1
			}
		}
	}
	for _, e := range l.events {
		switch offset, ok := offsets[node{e.stream, e.label}]; {
		case e.rank != graph.NoRank, e.record == agent{}:
		case e.label >= 0 && e.local < 0 && labelIsRank && labelShown:
			e.rank = e.label
		// If that rank has spoken, the line may be from the same local rank on another node.
		case e.local >= 0 && ok && offset >= 0 && !seen[offset+e.local] && offset+e.local < maxRanks:
			e.rank = offset + e.local
		}
	}
}

// rankByProcess uses the process IDs that only one rank of a run has.
func rankByProcess(events []*event) {
	ranks := map[int]int{}
	for _, e := range events {
		if old, ok := ranks[e.pid]; e.pid >= 0 && e.rank != graph.NoRank && !e.guessed {
			ranks[e.pid] = e.rank
			if ok && old != e.rank {
				ranks[e.pid] = graph.NoRank
			}
		}
	}
	for _, e := range events {
		if rank, ok := ranks[e.pid]; ok && e.rank == graph.NoRank {
			e.rank = rank
		}
	}
}
