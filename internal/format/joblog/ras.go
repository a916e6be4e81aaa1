package joblog

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/lockstep-sched/lockstep/internal/text"
)

// A query is one answer of ncclras.
type query struct {
	gpus    int    // in the job, or 0
	time    string // only its JSON has one
	trouble string // see [finding.CountsAgree]
	sizes   map[int]int
	comms   []*rasComm
	dead    []rasProcess
	lost    int // how many processes it has given up on, listed or not
}

type rasComm struct {
	hash    string
	line    int
	size    int
	sets    []*countSet
	members map[int]rasProcess // by slot, as far as they are listed
	missing []int              // the slots that are listed as not answering
	absent  int                // how many did not answer
}

// A countSet is the members that have launched as many collectives of one kind.
type countSet struct {
	op    string
	count int64
	size  int
	slots []int // as far as they are listed
}

type rasProcess struct {
	host     string
	pid, gpu int
}

func (p rasProcess) String() string {
	if p.host == "" {
		return ""
	}
	return fmt.Sprintf("process %d on node %s", p.pid, p.host)
}

type rasState struct {
	query *query
	comm  *rasComm
	block string // the heading of the block at hand, as in "MISMATCH"
	op    string
	set   *countSet
}

var (
	rasTotals  = text.Pattern(`^\s*(?:[\d-]+\s+){2}(?:[\d-]+\s+[\d-]+\s+)?(\d+)\s*$`)
	rasGroup   = text.Pattern(`^\s*(\d+)\s+\d+\s+\d+\s+[\d-]+\s+(\d+)\s+\d+\s+[A-Z]`)
	rasHeading = text.Pattern(`#(\d+)-\d+ \(([0-9a-f]+)\) ([A-Z]+)`)
	rasOp      = text.Pattern(`have different (?:(\w+) operation counts|status)`)
	rasCount   = text.Pattern(
		`(?:(\d+) ranks have|Rank (\d+) has) (?:launched up to operation (\d+)|not launched any)`)
	rasMember  = text.Pattern(`Rank (\d+) (?:has .*)?-- (?:GPU (\d+).* managed by process (\d+) on node (\S+))?`)
	rasTrouble = text.Pattern(
		`(?:Rank \d+ has|\d+ ranks have) status (?:ABORT|INIT|FINALIZE).*|Encountered \d+ communication timeout.*`)
	rasAbsent = text.Pattern(`Missing communicator data from (\d+) rank`)
	rasLost   = text.Pattern(`(\d+) job process(?:es are| is) considered dead`)
	rasDead   = text.Pattern(`Process (\d+) on node (\S+) managing GPU`)
)

func (s *scanner) newQuery(l *line) {
	s.rasState = rasState{query: &query{sizes: map[int]int{}}}
	s.add(l, 0, s.query)
}

func (s *scanner) ras(l *line) {
	body := l.body[:min(len(l.body), keptBefore)]
	heading, lost := rasHeading().FindStringSubmatch(body), rasLost().FindStringSubmatch(body)
	switch {
	case strings.TrimSpace(body) == "Job summary":
		s.query, s.block = nil, "summary" // other programs print these words too
	case heading != nil:
		s.rasBlock(l, number(heading[1]), heading[2], heading[3])
	case lost != nil:
		if s.query == nil {
			s.newQuery(l)
		}
		s.query.lost, s.block = max(number(lost[1]), 1), "DEAD"
	case s.block == "summary" && strings.Contains(body, "(total)"):
		s.newQuery(l)
	case s.query == nil || !s.rasLine(body):
		return
	}
	s.follow(onRAS)
}

func (s *scanner) rasBlock(l *line, group int, hash, block string) {
	// A paste may leave out the summary that starts each query.
	if s.query == nil || s.query.repeats(hash, block) {
		s.newQuery(l)
	}
	if s.comm = s.query.find(hash); s.comm == nil {
		s.comm = &rasComm{hash: s.intern(hash), size: s.query.sizes[group], members: map[int]rasProcess{}}
		s.query.comms = append(s.query.comms[:min(len(s.query.comms), maxStates)], s.comm)
	}
	s.comm.line, s.block, s.op, s.set = s.line, s.intern(block), "", nil
}

func (q *query) find(hash string) *rasComm {
	for _, c := range q.comms {
		if c.hash == hash {
			return c
		}
	}
	return nil
}

func (q *query) repeats(hash, block string) bool {
	c := q.find(hash)
	return c != nil && (c.sets != nil || block == "INCOMPLETE" && c.absent > 0)
}

// rasLine reads a line of a table or a block, and reports whether it is one.
func (s *scanner) rasLine(body string) bool {
	q := s.query
	if m := rasTrouble().FindString(body); m != "" && q.trouble == "" {
		q.trouble = excerpt(m)
	}
	if s.block == "" {
		if m := rasGroup().FindStringSubmatch(body); m != nil && len(q.sizes) < maxStates {
			q.sizes[number(m[1])] = rankOf(m[2])
			return true
		}
		if m := rasTotals().FindStringSubmatch(body); m != nil && q.gpus == 0 {
			q.gpus = max(rankOf(m[1]), 0)
		}
		return false
	}
	if m := rasDead().FindStringSubmatch(body); m != nil && s.block == "DEAD" && len(q.dead) < maxRanks {
		q.dead = append(q.dead, rasProcess{host: s.intern(m[2]), pid: number(m[1])})
		return true
	}
	return s.comm != nil && s.block != "DEAD" && s.rasCommLine(s.comm, body)
}

func (s *scanner) rasCommLine(c *rasComm, body string) bool {
	if m := rasOp().FindStringSubmatch(body); m != nil {
		s.op, s.set = s.intern(m[1]), nil
		return true
	}
	if m := rasAbsent().FindStringSubmatch(body); m != nil {
		c.absent = max(rankOf(m[1]), 1)
		return true
	}
	counted := rasCount().FindStringSubmatch(body)
	if counted != nil && s.op != "" && len(c.sets) < maxStates {
		count, _ := strconv.ParseInt(counted[3], 10, 48)
		s.set = &countSet{op: s.op, count: count, size: max(rankOf(counted[1]), 1)}
		c.sets = append(c.sets, s.set)
	}
	m := rasMember().FindStringSubmatch(body)
	if m == nil || rankOf(m[1]) < 0 {
		return counted != nil
	}
	slot := rankOf(m[1])
	c.members[slot] = rasProcess{host: s.intern(m[4]), pid: number(m[3]), gpu: number(m[2])}
	if s.block == "INCOMPLETE" && len(c.missing) < c.absent {
		c.missing = append(c.missing, slot)
	} else if s.set != nil && len(s.set.slots) < s.set.size {
		s.set.slots = append(s.set.slots, slot)
	}
	return true
}
