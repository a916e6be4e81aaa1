package joblog

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/evidence"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
)

// addQueries hands over the last two answers of ncclras, whose ranks count within each communicator.
func (b *builder) addQueries() {
	var last []*event
	for e, q := range records[*query](b.events) {
		if n := len(last); n == 0 || q.time == "" || q.time != last[n-1].record.(*query).time {
			last = append(last, e)
		}
	}
	slices.SortStableFunc(last, func(a, b *event) int {
		return strings.Compare(a.record.(*query).time, b.record.(*query).time)
	})
	for _, e := range last[max(0, len(last)-2):] {
		q := e.record.(*query)
		ranks := b.ranksOfQuery(q)
		found := evidence.Query{Place: e.place(), Trouble: q.trouble, Unreachable: q.unreachable(e, ranks)}
		for _, c := range q.comms {
			found.Communicators = append(found.Communicators,
				c.counts(graph.Pos{File: e.log.name, Line: c.line}, ranks))
		}
		b.Queries = append(b.Queries, found)
	}
}

// A rankFinder returns the rank in the job of a communicator's member, or of a process if that is nil.
type rankFinder func(c *rasComm, slot int, p rasProcess) int

func (b *builder) ranksOfQuery(q *query) rankFinder {
	processes, widest := map[rasProcess]bool{}, 0
	for _, c := range q.comms {
		c.settleSize()
		widest = max(widest, c.size)
		for _, p := range c.members {
			processes[p] = true
		}
	}
	size := cmp.Or(q.gpus, b.Size, max(widest, len(processes)))
	if b.Size == 0 && q.gpus > 0 {
		b.Size = size
	}
	ranks := map[rasProcess]int{}
	for _, c := range q.comms {
		for slot, p := range c.members {
			if _, ok := ranks[p]; !ok && c.size == size && p.host != "" {
				ranks[p], ranks[rasProcess{host: p.host, pid: p.pid}] = slot, slot
			}
		}
	}
	return func(c *rasComm, slot int, p rasProcess) int {
		if rank, ok := ranks[p]; ok {
			return rank
		}
		if c == nil {
			return graph.NoRank
		}
		// From NCCL 2.26 on, the hash is the ID that its log gives.
		if rank, ok := b.communicators["0x"+strings.TrimLeft(c.hash, "0")][slot]; ok {
			return rank
		}
		if c.size == size {
			return slot
		}
		return graph.NoRank
	}
}

// settleSize counts the members, if no table gave their number.
func (c *rasComm) settleSize() {
	counted := c.absent
	for _, set := range c.sets {
		if set.op == c.sets[0].op {
			counted += set.size
		}
	}
	if c.size <= 0 {
		c.size = min(counted, maxRanks)
	}
}

// counts gives each member its own. ncclras lists only those of small sets, so if one set of
// a kind is not listed, it holds all the others.
func (c *rasComm) counts(place graph.Pos, rankOf rankFinder) *evidence.Communicator {
	found := &evidence.Communicator{Name: c.hash, Place: place, Members: map[int]*evidence.Member{}}
	set := func(slot int, s *countSet) {
		if found.Members[slot] == nil {
			p := c.members[slot]
			found.Members[slot] = &evidence.Member{
				Rank: rankOf(c, slot, p), Process: p.String(), Counts: map[string]int64{},
			}
		}
		if _, ok := found.Members[slot].Counts[s.op]; !ok {
			found.Members[slot].Counts[s.op] = s.count
		}
	}
	unlisted, sizes := map[string][]*countSet{}, map[string]int{}
	for _, s := range c.sets {
		for _, slot := range s.slots {
			set(slot, s)
		}
		if sizes[s.op] += s.size; len(s.slots) < s.size {
			unlisted[s.op] = append(unlisted[s.op], s)
		}
	}
	for _, op := range slices.Sorted(maps.Keys(unlisted)) {
		if sets := unlisted[op]; len(sets) == 1 && sizes[op] == c.size {
			for slot := range c.size {
				set(slot, sets[0])
			}
			continue
		}
		for _, s := range unlisted[op] {
			found.Unlisted = append(found.Unlisted, finding.OpCount{Op: s.op, Count: s.count})
		}
	}
	return found
}

func (q *query) unreachable(e *event, rankOf rankFinder) *finding.RanksUnreachable {
	found := &finding.RanksUnreachable{Count: q.lost, Dead: q.lost > 0 || q.dead != nil, Place: e.place()}
	seen := map[string]bool{}
	add := func(c *rasComm, slot int, p rasProcess) {
		if rank := rankOf(c, slot, p); rank != graph.NoRank {
			found.Ranks = append(found.Ranks, rank)
		}
		found.Process = cmp.Or(found.Process, p.String())
		seen[cmp.Or(p.String(), strconv.Itoa(slot))] = true
	}
	for _, c := range q.comms {
		if c.absent > 0 && found.Count == 0 {
			found.Place.Line = c.line
		}
		found.Count = max(found.Count, c.absent)
		for _, slot := range c.missing {
			add(c, slot, c.members[slot])
		}
	}
	for _, p := range q.dead {
		add(nil, 0, p)
	}
	found.Ranks, found.Count = slices.Compact(slices.Sorted(slices.Values(found.Ranks))), max(found.Count, len(seen))
	if found.Count == 0 {
		return nil
	}
	return found
}
