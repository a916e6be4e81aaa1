package trace

import (
	"fmt"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
)

// MaxRanks bounds the ranks that are looked for between those that left a trace.
const MaxRanks = 1 << 20

// A Job is the traces of all ranks, and what else is known of the ranks.
type Job struct {
	Source finding.Source
	Traces []*Trace // at least one, and in rising order of rank
	// Unreadable lists the ranks whose files were given, and could not be read.
	Unreadable []int
	// Size is the number of ranks, or 0 if the source does not say.
	Size int
	// Given holds the members that the user gives for groups. They overrule the traces' lists.
	Given map[string][]int
	// World is the name of the group of all ranks, if the source gives it the same one in every job.
	World string
	// SkipShapes leaves types and shapes off the nodes, where only listings need them. Their ops keep them.
	SkipShapes bool
	// Glimpsed is set if the traces show only what ranks happened to print, as a log does. Of a call
	// that a trace lacks, and of a rank without a trace, nothing is then known but by [Counters].
	Glimpsed bool
	// SkipSettled gives no nodes to the calls that cannot bear on a verdict under the default model.
	SkipSettled bool
}

// A group is one communicator, with what all traces say of it.
type group struct {
	given       string // the name that the traces and the user give it
	name        string // the same, with a number if groups share it
	label       string // the same, with its description
	description string
	slots       []int // all its members, with a trace or not
	inferred    bool  // nothing lists its members, so slots holds its users
	users       []*rank
	members     []int // those with a trace, in rising order
	id          graph.GroupID

	independent, misnumbered bool
	progress                 map[int]*member // by rank
	issuedByAll              int32           // later collectives are known to lack a member
	finishedByOne            int32           // the last collective that some member has finished
}

// describe takes in what one more trace says of the group.
func (g *group) describe(used Group) {
	g.independent, g.misnumbered = g.independent || used.Independent, g.misnumbered || used.Misnumbered
	if g.description == "" {
		g.description, g.label = used.Description, g.name
		if g.description != "" {
			g.label = fmt.Sprintf("%s (%s)", g.description, g.name)
		}
	}
}

// A rank is a trace, with the groups that it uses.
type rank struct {
	*Trace
	joined    []*group     // by GroupID
	firstNode graph.NodeID // the node of its first call

	waits  []*wait // the calls that hold it up
	passed []*wait // those that it finished, and that another member never issued
	last   *wait   // its last call, if it has any

	// These hold indexes into its calls, as they were before any was dropped.
	transfers       map[channel][]int32
	firstUnfinished map[channel]int32
	countable       bool // it shows every transfer, each with its peer
}

// A roster is the ranks and groups of a job.
type roster struct {
	*Job
	notes  *tally
	ranks  []*rank
	byRank map[int]*rank
	groups []*group // in the order of their first use
	// lists holds the different lists of members that the traces give for each name.
	// There are several if groups that were split from one share its name.
	lists map[string][][]int
	world []int
	hung  bool // a root cause of a hang was noted
	// presumed holds the last transfer of each rank that is only taken to have finished.
	presumed firstCalls
}

// A tally passes notes on, and remembers whether any rules out "safe".
type tally struct {
	Notes
	unsafe bool
}

func (t *tally) Add(c finding.Cause, nodes ...graph.NodeID) {
	t.unsafe = t.unsafe || c.Class().Kind >= finding.Doubt
	t.Notes.Add(c, nodes...)
}

func newRoster(j *Job, notes Notes) *roster {
	r := &roster{Job: j, notes: &tally{Notes: notes}, byRank: map[int]*rank{}, lists: map[string][][]int{}}
	for _, t := range j.Traces {
		r.byRank[t.Rank] = &rank{Trace: t}
		r.ranks = append(r.ranks, r.byRank[t.Rank])
		for name, members := range t.Listed {
			if len(members) > 0 && indexOfList(r.lists[name], members) < 0 {
				r.lists[name] = append(r.lists[name], members)
			}
		}
	}
	return r
}

func indexOfList(lists [][]int, members []int) int {
	return slices.IndexFunc(lists, func(list []int) bool {
		// Each of a thousand traces may list the same thousand ranks, in one shared slice.
		return len(list) == len(members) && (&list[0] == &members[0] || slices.Equal(list, members))
	})
}

// widenWorld makes the world hold at least these ranks, and all below them.
func (r *roster) widenWorld(ranks ...int) {
	for _, rank := range ranks {
		for len(r.world) <= min(rank, MaxRanks-1) {
			r.world = append(r.world, len(r.world))
		}
	}
}

// listFor returns the members that are given or listed for a group that a rank uses,
// and which of the lists with that name they are.
func (r *roster) listFor(user *rank, name string) (members []int, which int) {
	lists := r.lists[name]
	switch {
	case len(r.Given[name]) > 0:
		return r.Given[name], 0
	case lists == nil:
		return nil, 0
	case len(lists) == 1:
	case len(user.Listed[name]) > 0:
		which = indexOfList(lists, user.Listed[name])
	default:
		which = max(0, slices.IndexFunc(lists, func(list []int) bool { return slices.Contains(list, user.Rank) }))
	}
	return lists[which], which
}

// joinGroups finds the groups that the traces use. The members of each are those that
// the user gives, or else those that a trace lists, or else all ranks if it is the
// world, or else its users. With allRanks, all ranks take the place of its users.
func (r *roster) joinGroups(allRanks bool) {
	type identity struct {
		name  string
		which int
	}
	groups, namesakes := map[identity]*group{}, map[string]int{}
	for _, user := range r.ranks {
		for _, used := range user.groups {
			slots, which := r.listFor(user, used.Name)
			g := groups[identity{used.Name, which}]
			if g == nil {
				g = &group{given: used.Name, name: used.Name, slots: slots}
				namesakes[used.Name]++
				if n := namesakes[used.Name]; n > 1 {
					g.name = fmt.Sprintf("%s#%d", used.Name, n)
				}
				if len(slots) == 0 && (used.World || allRanks) {
					g.slots = r.world
					if !used.World || r.Size == 0 {
						r.notes.Add(finding.MembersGuessed{Group: g.name, Members: r.world})
					}
				}
				g.inferred = len(g.slots) == 0
				groups[identity{used.Name, which}], r.groups = g, append(r.groups, g)
			}
			g.describe(used)
			user.joined, g.users = append(user.joined, g), append(g.users, user)
			if g.inferred {
				g.slots = append(g.slots, user.Rank)
			}
		}
	}
	for _, g := range r.groups {
		if g.inferred {
			r.notes.Add(finding.MembersGuessed{Group: g.name, Members: g.slots, FromUse: true})
		}
	}
}

// withTrace splits ranks into those that have a trace and the others, each in rising order.
func (r *roster) withTrace(ranks []int) (present, absent []int) {
	for _, rank := range sortedSet(ranks) {
		if r.byRank[rank] != nil {
			present = append(present, rank)
		} else {
			absent = append(absent, rank)
		}
	}
	return present, absent
}

func sortedSet(ranks []int) []int {
	ranks = slices.Clone(ranks)
	slices.Sort(ranks)
	return slices.Compact(ranks)
}

func useOf(g *group, users ...*rank) finding.GroupUse {
	use := finding.GroupUse{Group: g.name, File: users[0].File}
	for _, user := range users {
		use.Ranks = append(use.Ranks, user.Rank)
	}
	return use
}

// doubtLoneUsers notes the groups that seem to have one member. Any other is invisible
// if it never got as far as its first call in the group.
func (r *roster) doubtLoneUsers() {
	var uses []finding.GroupUse
	for _, g := range r.groups {
		if g.inferred && len(g.users) == 1 {
			uses = append(uses, useOf(g, g.users...))
		}
	}
	if uses != nil {
		r.notes.Add(finding.GroupsWithOneUser{Uses: uses})
	}
}

// settleRun settles the groups of a run. Every rank that there is a sign of is expected
// to have left a trace, even if the others never wait for it.
func (r *roster) settleRun() {
	r.widenWorld(r.Size-1, r.ranks[len(r.ranks)-1].Rank)
	r.widenWorld(r.Unreadable...)
	for _, lists := range r.lists {
		r.widenWorld(slices.Concat(lists...)...)
	}
	for _, members := range r.Given {
		r.widenWorld(members...)
	}
	r.joinGroups(false)
	// The size of the world matters even if no call is in it, since it says who is missing.
	used := slices.ContainsFunc(r.groups, func(g *group) bool { return g.name == r.World })
	if r.World != "" && !used && r.Size == 0 && len(r.Given[r.World]) == 0 {
		r.notes.Add(finding.MembersGuessed{Group: r.World, Members: r.world})
	}
	r.admitOutsiders()
}

// doubtMembers notes the ranks that may be invisible, unless a hang was traced to some rank.
// A trace that is missing is always worth a word, and has had one if its rank is accused.
func (r *roster) doubtMembers(accused map[int]bool) {
	_, absent := r.withTrace(r.world)
	unreadable := sortedSet(r.Unreadable)
	absent = slices.DeleteFunc(absent, func(rank int) bool { return contains(unreadable, rank) || accused[rank] })
	switch {
	case len(absent) > 0:
		r.notes.Add(finding.TracesMissing{Source: r.Source, Ranks: absent})
	case len(accused) > 0:
	case len(r.ranks)+len(unreadable) == 1:
		r.notes.Add(finding.OnlyOneTrace{Source: r.Source})
	default:
		r.doubtLoneUsers()
	}
}

func contains(sorted []int, rank int) bool {
	_, ok := slices.BinarySearch(sorted, rank)
	return ok
}

// admitOutsiders sets the members of each group, and counts all its users among them.
// A rank cannot run in a group that it is not in, so its trace must have the wrong rank.
func (r *roster) admitOutsiders() {
	var uses []finding.GroupUse
	for _, g := range r.groups {
		g.members, _ = r.withTrace(g.slots)
		outsiders := slices.DeleteFunc(slices.Clone(g.users), func(u *rank) bool { return contains(g.members, u.Rank) })
		if len(outsiders) > 0 {
			use := useOf(g, outsiders...)
			uses, g.members = append(uses, use), sortedSet(append(g.members, use.Ranks...))
		}
	}
	if uses != nil {
		r.notes.Add(finding.TracesMisnumbered{Uses: uses})
	}
}

// Members settles the groups of ranks that each gave a graph, and so needs no calls.
// A rank that is alone stands for all. It returns the groups that are used, each with
// only the members that gave a graph. If others did not, missing says which.
func (j *Job) Members(notes Notes) (groups []graph.Group, missing finding.Cause) {
	r, alone := newRoster(j, notes), len(j.Traces) == 1
	r.widenWorld(1, j.Size-1, r.ranks[len(r.ranks)-1].Rank) // a world of one could never race
	r.joinGroups(alone)
	var allAbsent []int
	for _, g := range r.groups {
		present, absent := r.withTrace(g.slots)
		switch {
		case alone:
			present, absent = sortedSet(g.slots), nil
		case present == nil: // a group cannot be empty
			present = useOf(g, g.users...).Ranks
		}
		groups, allAbsent = append(groups, graph.Group{Name: g.name, Ranks: present}), append(allAbsent, absent...)
	}
	switch {
	case alone:
		r.doubtOtherGroups()
	case allAbsent != nil:
		missing = finding.TracesMissing{Source: j.Source, Ranks: sortedSet(allAbsent)}
		notes.Add(missing)
	default:
		r.doubtLoneUsers()
		r.doubtFewerGroups()
	}
	return groups, missing
}

// doubtOtherGroups keeps a rank that is alone from standing for ranks outside its groups.
func (r *roster) doubtOtherGroups() {
	only, size := r.ranks[0], r.Size
	for name := range only.Listed {
		members, _ := r.listFor(only, name)
		size = max(size, len(members))
	}
	for _, members := range r.Given {
		size = max(size, len(members))
	}
	for _, g := range r.groups {
		if members, _ := r.listFor(only, g.name); 0 < len(members) && len(members) < size {
			r.notes.Add(finding.OutsidersUnseen{Rank: only.Rank, Group: g.name})
		}
	}
}

// doubtFewerGroups looks for a member that is invisible because it skips all the ops
// of a group. In a run the others would be seen to wait for it; graphs show only that
// it is in fewer groups than they are.
func (r *roster) doubtFewerGroups() {
	uses := make([]int, len(r.ranks))
	for i, user := range r.ranks {
		for _, g := range user.joined {
			if g.inferred {
				uses[i]++
			}
		}
	}
	var fewer []int
	most := slices.Max(uses)
	for i, user := range r.ranks {
		if uses[i] < most {
			fewer = append(fewer, user.Rank)
		}
	}
	if fewer != nil {
		r.notes.Add(finding.InFewerGroups{Ranks: fewer})
	}
}
