package live

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
)

// A group is a communicator.
type group struct {
	job *job
	GroupSpec
	slots       map[int]int // by rank, unless it holds all
	collectives *queue
	making      *queue
	transfers   map[channel]*queue
	makers      []*rank
	madeFrom    *Origin
}

// A channel is the transfers from one slot to another.
type channel struct{ from, to, tag int }

func (g *group) label() string {
	if g.Description == "" {
		return g.Name
	}
	return g.Description + " (" + g.Name + ")"
}

func (job *job) group(spec GroupSpec) (*group, error) {
	for _, g := range job.groups[spec.Name] {
		if len(spec.Members) == 0 && g.slots == nil || slices.Equal(g.Members, spec.Members) {
			return g, nil
		}
	}
	if err := job.reserve(cmp.Or(len(spec.Members), job.size)); err != nil {
		return nil, err
	}
	g := &group{job: job, GroupSpec: spec, transfers: map[channel]*queue{}}
	if len(spec.Members) == 0 {
		g.Members = job.everyone()
	} else {
		g.slots = make(map[int]int, len(spec.Members))
		for slot, number := range spec.Members {
			if _, twice := g.slots[number]; twice || number < 0 || number >= job.size {
				return nil, fmt.Errorf("group %q cannot have rank %d as a member", spec.Name, number)
			}
			g.slots[number] = slot
		}
	}
	g.collectives, g.making = newQueue(g, g.Members), newQueue(g, g.Members)
	job.groups[spec.Name] = append(job.groups[spec.Name], g)
	return g, nil
}

func (g *group) slotOf(number int) (slot int, ok bool) {
	if g.slots == nil {
		return number, true
	}
	slot, ok = g.slots[number]
	return slot, ok
}

func (r *rank) declare(spec GroupSpec) (*Group, error) {
	if r.job.ranks == nil {
		return nil, fmt.Errorf("group %q comes after its job has ended", spec.Name)
	}
	g, err := r.job.group(spec)
	if err != nil || r.groups[g] != nil {
		return r.groups[g], err
	}
	slot, ok := g.slotOf(r.number)
	if !ok {
		return nil, fmt.Errorf("group %q does not hold rank %d, which uses it", spec.Name, r.number)
	}
	handle := &Group{group: g, rank: r, slot: slot, collectives: g.collectives.seat(slot, r)}
	r.groups[g] = handle
	handle.collectives.skip(spec.Calls)
	for _, t := range spec.Transfers {
		kind, _ := graph.ParseKind(t.Kind)
		if s := handle.transfer(kind, t.Peer, 0); s != nil {
			s.skip(t.Calls)
		}
	}
	return handle, nil
}

// transfer returns the rank's end of a channel, or nil if the transfer cannot be paired.
func (g *Group) transfer(kind graph.Kind, peer, tag int) *seat {
	if peer < 0 || peer >= len(g.Members) || peer == g.slot || tag != 0 && g.job.startLost {
		return nil
	}
	on, end := channel{g.slot, peer, tag}, 0
	if kind == graph.Recv {
		on, end = channel{peer, g.slot, tag}, 1
	}
	q := g.transfers[on]
	if q == nil {
		q = newQueue(g.group, []int{g.Members[on.from], g.Members[on.to]})
		q.channel = &on
		g.transfers[on] = q
	}
	return q.seat(end, g.rank)
}

// made compares a group that a rank makes with the others of its name. Ranks number groups as they make
// them, and meet under that number, so two with one name wait for each other in vain, or cross their wires.
func (g *Group) made(from *Origin) {
	g.makers, g.madeFrom = append(g.makers, g.rank), from
	if len(g.makers) > 1 || g.job.explained {
		return
	}
	for _, other := range g.job.groups[g.Name] {
		// A group of one meets nobody, so each rank may make its own under one name.
		_, awaitsUs := other.slotOf(g.rank.number)
		_, awaitsThem := g.slotOf(other.Members[0])
		apart := len(g.Members) == 1 && !awaitsUs || len(other.Members) == 1 && !awaitsThem
		if other != g.group && other.makers != nil && !apart {
			g.making.dispute(g.making.matched + 1)
			return
		}
	}
}

func (job *job) madeDifferently(name string) {
	cause := finding.GroupsMadeDifferently{Group: name}
	var stacks []finding.RankStack
	for _, g := range job.groups[name] {
		if g.makers != nil {
			ranks := numbers(g.makers)
			g.making.doomed = g.making.matched + 1
			cause.Sides = append(cause.Sides, finding.GroupMaking{
				Ranks: ranks, Members: g.Members, Source: sourceOf(g.madeFrom.frames),
			})
			stacks = append(stacks, finding.RankStack{
				Ranks: ranks, Host: job.ranks[ranks[0]].Host, Stack: lines(g.madeFrom.frames),
			})
		}
	}
	job.fault(&Case{}, cause, finding.FaultStacks{Stacks: stacks})
}

func numbers(ranks []*rank) []int {
	list := make([]int, len(ranks))
	for i, r := range ranks {
		list[i] = r.number
	}
	slices.Sort(list)
	return slices.Compact(list)
}

// name is that of the queue's group in a trace. Transfers with a tag pair apart from others, as if in another group.
func (q *queue) name() string {
	switch {
	case q == q.group.making:
		return q.group.Name + ", in the making"
	case q.channel != nil && q.channel.tag != 0:
		return q.group.Name + ", tag " + strconv.Itoa(q.channel.tag)
	}
	return q.group.Name
}
