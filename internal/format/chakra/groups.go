package chakra

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// world names the group of the nodes that name none.
const world = "world"

type group struct {
	id    graph.GroupID
	ranks []int // sorted
}

func (n *node) groupName() string {
	if name := n.attrs["pg_name"].text; name != "" {
		return name
	}
	return world
}

// listedGroups reads the groups that PyTorch lists in a node of its own, as JSON
// inside a Python list. An empty list of ranks means all.
func (t *trace) listedGroups(groups map[string][]int, size *int) {
	for _, n := range t.nodes {
		start := strings.Index(n.inputs, `[{"`)
		if start < 0 || !strings.Contains(n.name, "process_group:init") {
			continue
		}
		var listed []struct {
			Name  string `json:"pg_name"`
			Ranks []int  `json:"ranks"`
			Size  int    `json:"group_size"`
		}
		if json.NewDecoder(strings.NewReader(n.inputs[start:])).Decode(&listed) != nil {
			continue // the members are then inferred, and the report says so
		}
		for _, g := range listed {
			if groups[g.Name] = g.Ranks; len(g.Ranks) == 0 && g.Size <= maxRanks {
				*size = max(*size, g.Size)
			}
		}
	}
}

// maxRanks bounds a world whose size is only a number in a file.
const maxRanks = 1 << 17

// addGroups takes each group's members from the user, or else from the traces'
// own lists, or else from who uses it.
func (j *job) addGroups() {
	listed, users, size := map[string][]int{}, map[string][]int{}, 0
	var given []int
	for _, t := range j.traces {
		t.listedGroups(listed, &size)
		given = append(given, t.file.Rank)
		used := map[string]bool{}
		for i := range t.nodes {
			if n := &t.nodes[i]; n.communicates() {
				used[n.groupName()] = true
			}
		}
		for name := range used {
			users[name] = append(users[name], t.file.Rank)
		}
	}
	j.names = slices.AppendSeq(slices.Collect(maps.Keys(users)), maps.Keys(listed))
	maps.Copy(listed, j.opts.Groups)
	if _, ok := listed[world]; !ok {
		listed[world] = nil
	}
	var everyone []int
	for rank := range max(size, min(given[len(given)-1]+1, maxRanks), 2) {
		everyone = append(everyone, rank)
	}
	var inferred []string
	for _, name := range slices.SortedFunc(maps.Keys(users), text.Compare) {
		ranks, known := listed[name]
		switch {
		case len(ranks) > 0:
		case j.alone() && (!known || size == 0):
			ranks = everyone
			j.note(graph.Assumption, "each group whose members the trace does not list is %s; "+howToList,
				text.Ranks(ranks))
		case known:
			if ranks = everyone; size == 0 {
				j.note(graph.Assumption, "the job has no rank past %d; the traces do not list group %q, "+
					"but --group NAME=RANKS can", len(ranks)-1, name)
			}
		default:
			ranks, inferred = users[name], append(inferred, name)
			j.note(graph.Assumption, "the members of a group that the traces do not list, such as %q, "+
				"are the ranks that use it; "+howToList, name)
		}
		if ranks = slices.Compact(slices.Sorted(slices.Values(ranks))); !j.alone() {
			ranks = j.present(ranks, given, users[name])
		}
		j.groups[name] = &group{j.AddGroup(graph.Group{Name: name, Ranks: ranks, ReusesKeys: true}), ranks}
	}
	if j.alone() {
		j.doubtOutsiders(listed, size)
		return
	}
	j.lacks(format.Gap(given, slices.Collect(maps.Values(listed))))
	j.doubtInferred(inferred, given)
}

const howToList = "--group NAME=RANKS gives others"

// lacks records the first sign that a rank's trace is missing.
func (j *job) lacks(absent error) {
	if j.absent == nil && absent != nil {
		j.absent = absent
		j.AddNote(graph.Doubt, absent.Error())
	}
}

// doubtOutsiders keeps a lone trace from standing for ranks that are in other groups.
func (j *job) doubtOutsiders(listed map[string][]int, size int) {
	for _, ranks := range listed {
		size = max(size, len(ranks))
	}
	for _, name := range slices.SortedFunc(maps.Keys(j.groups), text.Compare) {
		if n := len(listed[name]); n > 0 && n < size {
			j.note(graph.Doubt, "one trace does not show what ranks outside group %q run in place of "+
				"that group's ops; pass every rank's trace", name)
		}
	}
}

// doubtInferred looks for a member that is invisible because it skipped all of a
// group's ops. It leaves a rank alone in the group, or is itself in fewer groups
// than the others.
func (j *job) doubtInferred(names []string, given []int) {
	const advice = "list the members with --group NAME=RANKS"
	uses, most := map[int]int{}, 0
	for _, name := range names {
		ranks := j.groups[name].ranks
		if len(ranks) == 1 {
			j.note(graph.Doubt, "only rank %d uses group %q, so any other member never joins it; "+advice,
				ranks[0], name)
		}
		for _, rank := range ranks {
			uses[rank]++
			most = max(most, uses[rank])
		}
	}
	if i := slices.IndexFunc(given, func(rank int) bool { return uses[rank] < most }); i >= 0 {
		j.note(graph.Doubt, "rank %d uses fewer groups than others do, so it may be a member that never joins one; "+
			advice, given[i])
	}
}

// present keeps the members that have a trace.
func (j *job) present(members, given, users []int) (present []int) {
	var absent []int
	for _, rank := range members {
		if _, ok := slices.BinarySearch(given, rank); ok {
			present = append(present, rank)
		} else {
			absent = append(absent, rank)
		}
	}
	if absent != nil {
		j.lacks(fmt.Errorf("there is no trace of %s, so only the others were compared", text.Ranks(absent)))
	}
	if present == nil {
		return users
	}
	return present
}
