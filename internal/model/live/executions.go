package live

import (
	"cmp"
	"maps"
	"slices"

	"github.com/lockstep-sched/lockstep/internal/model/finding"
)

// Under a compiler, one call executes a whole module of collectives. Calls fit if their modules do, and if the
// members pass the same values for the arguments that decide which of those collectives run.

// A Module is a compiled program. It should remember its answers to Contrast and Steering, which are asked often.
type Module interface {
	// Contrast compares it with another. The ranks that run the two are only for the words of a doubt.
	Contrast(other Module, ranks [2]int) Contrast
	// Difference says how it differs from another, given the ranks that run each.
	Difference(other Module, ranks [2][]int) finding.Cause
	// Steering says what decides which collectives it runs, given the parameters whose values are compared.
	Steering(parameters []int) *Steering
}

// A Contrast is how two modules go together. The zero Contrast means that they agree.
type Contrast struct {
	Differ bool
	// SameTraffic is set if they move the same bytes, and so finish although they differ.
	SameTraffic bool
	// Doubt, if not nil, is why they may differ after all.
	Doubt finding.Cause
}

// Steering is what decides which collectives a module runs.
type Steering struct {
	Steerers []Steerer
	// Doubt, if not nil, is why its devices may disagree, even if all members pass the same values.
	Doubt finding.Cause
}

// A Steerer is an argument that decides whether a collective runs.
type Steerer struct {
	Parameter int
	Name      string
	// Sharded is set if members may rightly pass different values, as long as those lead to the same choice.
	Sharded bool
	finding.PredicateVaries
}

// An execution is the part of an op that runs a module.
type execution struct {
	module   Module
	values   map[int]string
	steering *Steering // once it has been asked for
}

// Executing makes the op run a module. The values are digests, by parameter. One is empty if it could not be read.
func (op *Op) Executing(m Module, values map[int]string) *Op {
	op.execution = &execution{module: m, values: values}
	return op
}

func (e *execution) steer() *Steering {
	if e.steering == nil {
		e.steering = e.module.Steering(slices.Sorted(maps.Keys(e.values)))
	}
	return e.steering
}

// value returns its digest for a steerer, which may be another module's. A compiler drops the arguments that are
// not used, so modules that agree may number them differently.
func (e *execution) value(s *Steerer) string {
	for _, own := range e.steer().Steerers {
		if own.Name == s.Name {
			return e.values[own.Parameter]
		}
	}
	return e.values[s.Parameter]
}

// contradicts reports whether two executions are known to pass different values where they must not.
func (e *execution) contradicts(other *execution, s *Steerer) bool {
	return !s.Sharded && differ(e.value(s), other.value(s), "")
}

// compareExecutions takes a call that has come for a position, and the first that did, which may be the same.
func (q *queue) compareExecutions(e, lead entry, seq int64) {
	ours, theirs, job := lead.op.execution, e.op.execution, q.group.job
	if ours == nil || theirs == nil {
		return
	}
	unsure := func(doubt finding.Cause) {
		q.unsure = cmp.Or(q.unsure, seq)
		alike := func(c finding.Cause) bool { return c.Class() == doubt.Class() }
		if doubt != nil && !slices.ContainsFunc(job.doubted, alike) {
			job.doubted = append(job.doubted, doubt)
		}
	}
	if ours.module != theirs.module {
		c := ours.module.Contrast(theirs.module, [2]int{lead.seat.rank.number, e.seat.rank.number})
		if c.Differ || c.Doubt != nil {
			unsure(c.Doubt)
		}
		if c.Differ {
			q.dispute(seq)
			if !c.SameTraffic {
				q.doomed = seq
			}
			return
		}
	}
	steering := ours.steer()
	if steering.Doubt != nil {
		unsure(steering.Doubt)
	}
	for i := range steering.Steerers {
		switch s := &steering.Steerers[i]; {
		case ours.value(s) == theirs.value(s) && ours.value(s) != "":
		case s.Sharded:
			unsure(s.PredicateVaries)
		case ours.contradicts(theirs, s):
			q.dispute(seq)
			fallthrough
		default: // JAX takes it to be equal, and so does the verdict unless the job hangs
			unsure(nil)
		}
	}
}

// disagreeOnExecution reports a dispute, unless it is about something other than modules and values.
func (job *job) disagreeOnExecution(q *queue) bool {
	var calls []*call
	var sightings []sighting
	for _, s := range q.seats {
		if c := s.at(q.disputed); c != nil && c.op.execution != nil {
			calls, sightings = append(calls, c), append(sightings, s.rank.in(c))
		}
	}
	if calls == nil {
		return false
	}
	cause := modulesDiffer(q, calls)
	if cause == nil {
		cause = valuesDiffer(q, calls)
	}
	if cause != nil {
		job.fault(&Case{}, append([]finding.Cause{cause}, q.explain(sightings)...)...)
	}
	return cause != nil
}

func modulesDiffer(q *queue, calls []*call) finding.Cause {
	firsts, sides := sortIntoSides(calls, func(a, b *call) bool {
		ranks := [2]int{a.seat.rank.number, b.seat.rank.number}
		return !a.op.execution.module.Contrast(b.op.execution.module, ranks).Differ
	})
	if len(sides) == 1 {
		return nil
	}
	detail := firsts[0].module.Difference(firsts[1].module, [2][]int{sides[0].Ranks, sides[1].Ranks})
	return finding.ModulesDiffer{Group: q.label(), Sides: sides, Detail: detail}
}

func valuesDiffer(q *queue, calls []*call) finding.Cause {
	for _, s := range calls[0].op.execution.steer().Steerers {
		unread := func(c *call) bool { return c.op.execution.value(&s) == "" }
		read := slices.DeleteFunc(slices.Clone(calls), unread)
		agree := func(a, b *call) bool { return !a.op.execution.contradicts(b.op.execution, &s) }
		_, sides := sortIntoSides(read, agree)
		if len(sides) > 1 {
			return finding.HostValuesDiffer{
				Group: q.label(), Sides: sides, Argument: s.Name, Op: s.Op, Under: s.Under, UnderType: s.UnderType,
			}
		}
	}
	return nil
}

// sortIntoSides returns the largest side first, and the execution of the first rank of each.
func sortIntoSides(calls []*call, agree func(a, b *call) bool) (firsts []*execution, sides []finding.RankStack) {
	var groups [][]*call
	for _, c := range calls {
		if i := slices.IndexFunc(groups, func(g []*call) bool { return agree(g[0], c) }); i >= 0 {
			groups[i] = append(groups[i], c)
		} else {
			groups = append(groups, []*call{c})
		}
	}
	slices.SortStableFunc(groups, func(a, b []*call) int { return len(b) - len(a) })
	for _, g := range groups {
		side := g[0].seat.rank.in(g[0]).RankStack
		side.Ranks, side.Stack = nil, []string{sourceOf(g[0].origin.frames)}
		for _, c := range g {
			side.Ranks = append(side.Ranks, c.seat.rank.number)
		}
		firsts, sides = append(firsts, g[0].op.execution), append(sides, side)
	}
	return firsts, sides
}

// hasStalledWithin reports whether a call that all members have made will never finish, since they have parted inside
// a module. That a module may let them part is no proof, and neither is a long wait, since it may be computing.
// So each member must have ended, or have long been waiting in this group with nothing to do.
func (g *waitGraph) hasStalledWithin(at position) bool {
	if at.unsure == 0 || at.seq < at.unsure {
		return false
	}
	for _, number := range at.members {
		r, w := g.watched(number), g.byRank[number]
		idle := w != nil && w.blocked && w.quiet >= g.Grace &&
			slices.ContainsFunc(w.stand.threads, func(t Thread) bool { return t.Idle }) &&
			!slices.ContainsFunc(w.calls, func(c *call) bool { return c.seat.queue != at.queue })
		if r == nil || !r.isOut() && !idle {
			return false
		}
	}
	return true
}

// lingers reports whether a rank has ended, and cannot go until the others have too.
func (r *rank) lingers() bool { return r.world.Together && r.isOut() && !r.gone }

// allLinger reports whether all ranks have come to their end, where an unfinished call may hold them for long.
func (job *job) allLinger() bool {
	for _, r := range job.ranks {
		if !r.gone && !r.lingers() {
			return false
		}
	}
	return true
}

// lingersInVain reports whether all ranks that are left have for a while been waiting at their end for one that has
// gone without coming there. Once all have come, they part, and each may go on with work of its own.
func (job *job) lingersInVain() bool {
	if job.stirred == 0 || job.now-job.stirred < job.Grace || !job.allLinger() {
		return false
	}
	var lingers, missing bool
	for _, r := range job.ranks {
		lingers, missing = lingers || r.lingers(), missing || r.gone && !r.left && !r.blind
	}
	return lingers && missing
}
