package joblog

import (
	"maps"
	"slices"
	"strings"

	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// A stall is Horovod's warning of tensors that only some ranks have submitted.
type stall struct {
	missing map[int][]string // by rank
	// ready holds what releases before 0.14 give instead: by tensor, the ranks that have submitted it.
	ready   map[string][]int
	perRank bool // it has a line for each rank, and not an entry for each tensor
	last    int  // its last line
}

var (
	stalledRank   = text.Pattern(`(\d+)!?: \[((?:[^\[\]]|\[\w*\])+)\]\s*$`)
	stalledTensor = text.Pattern(`([^\s,:\]]+) \[(missing|ready) ranks: ([\d, ]+)\]`)
)

// maxTensors bounds the tensors that are kept for a rank.
const maxTensors = 16

func (s *scanner) horovod(l *line) {
	open := func(perRank bool) {
		s.stall = &stall{missing: map[int][]string{}, ready: map[string][]int{}, perRank: perRank}
		s.add(l, 0, s.stall)
	}
	switch {
	case strings.Contains(l.body, "Missing ranks:"), strings.Contains(l.body, "Stalled ranks:"):
		open(true)
	case strings.Contains(l.body, " ranks: ") && stalledTensor().MatchString(l.body):
		if s.stall == nil || s.stall.perRank || strings.Contains(l.body, "Stalled ops:") {
			open(false)
		}
		for _, m := range stalledTensor().FindAllStringSubmatch(l.body, -1) {
			s.stall.addTensor(excerpt(m[1]), ranksIn(m[3]), m[2] == "ready")
		}
	case s.stall == nil:
		return
	case strings.Contains(l.body, "One or more tensors were submitted"):
		s.stall = nil
		return
	default:
		// Its lines are printed at once. One such as "3: [0.5, 0.2]" that comes later is the program's own.
		m := stalledRank().FindStringSubmatch(l.all)
		if m == nil || !s.stall.perRank || rankOf(m[1]) < 0 || s.line-s.stall.last > 3 ||
			!strings.ContainsFunc(m[2], func(r rune) bool { return r > '9' && r != 'e' }) {
			return
		}
		for name := range strings.SplitSeq(strings.TrimSuffix(m[2], " ..."), ", ") {
			s.stall.addTensor(excerpt(name), []int{rankOf(m[1])}, false)
		}
	}
	s.stall.last = s.line
	s.follow(onHorovod)
}

func (st *stall) addTensor(name string, ranks []int, ready bool) {
	if ready {
		if len(st.ready) < maxStates {
			st.ready[name] = ranks
		}
		return
	}
	for _, rank := range ranks {
		if names := st.missing[rank]; len(names) < maxTensors && !slices.Contains(names, name) {
			st.missing[rank] = append(names, name)
		}
	}
}

// unsubmitted folds the ranks that lack the same tensors. The job has at least size ranks.
func (st *stall) unsubmitted(size int) (list []finding.Unsubmitted) {
	for _, ranks := range st.ready {
		size = max(size, slices.Max(append(ranks, 0))+1)
	}
	for _, name := range slices.Sorted(maps.Keys(st.ready)) {
		ready := slices.Sorted(slices.Values(st.ready[name]))
		for rank := range size {
			if _, ok := slices.BinarySearch(ready, rank); !ok {
				st.addTensor(name, []int{rank}, false)
			}
		}
	}
	index := map[string]int{}
	for _, rank := range slices.Sorted(maps.Keys(st.missing)) {
		key := strings.Join(st.missing[rank], "\n")
		if _, ok := index[key]; !ok {
			index[key], list = len(list), append(list, finding.Unsubmitted{Tensors: st.missing[rank]})
		}
		list[index[key]].Ranks = append(list[index[key]].Ranks, rank)
	}
	return list
}
