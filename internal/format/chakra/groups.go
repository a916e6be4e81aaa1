package chakra

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/model/trace"
	"github.com/lockstep-sched/lockstep/internal/report"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// world names the group of the nodes that name none.
const world = "world"

// maxRanks bounds a world whose size is only a number in a file.
const maxRanks = 1 << 17

type group struct {
	id    graph.GroupID
	ranks []int // sorted
}

func (n *node) groupName() string { return cmp.Or(n.attrs["pg_name"].text, world) }

// A listedGroup is how PyTorch describes a group. An empty list of ranks means all.
type listedGroup struct {
	Name  string `json:"pg_name"`
	Ranks []int  `json:"ranks"`
	Size  int    `json:"group_size"`
}

// listedGroups reads the groups that PyTorch lists in a node of its own, as JSON
// inside a Python list.
func (f *rankFile) listedGroups() (all []listedGroup) {
	for i := range f.nodes {
		n := &f.nodes[i]
		start := strings.Index(n.inputs, `[{"`)
		if start < 0 || !strings.Contains(n.name, "process_group:init") {
			continue
		}
		// If they cannot be read, the members are inferred, and the report says so.
		var listed []listedGroup
		if json.NewDecoder(strings.NewReader(n.inputs[start:])).Decode(&listed) == nil {
			all = append(all, listed...)
		}
	}
	return all
}

// usedGroups returns the names of the groups in which the rank communicates.
func (f *rankFile) usedGroups() []string {
	used := map[string]bool{}
	for i := range f.nodes {
		if n := &f.nodes[i]; n.communicates() {
			used[n.groupName()] = true
		}
	}
	return slices.SortedFunc(maps.Keys(used), text.Compare)
}

// addGroups has package trace settle the members of each group. It returns the names that
// the options may give members for, and an error that says which rank's file is missing.
func (j *job) addGroups() (names []string, incomplete error) {
	members, listed := format.NewMembers(j.opts), map[string][]int{}
	roster := trace.Job{Source: finding.Chakra, Given: j.opts.Groups}
	for _, f := range j.files {
		for _, g := range f.listedGroups() {
			members.Record(g.Name, g.Ranks)
			listed[g.Name] = g.Ranks
			if len(g.Ranks) == 0 && g.Size <= maxRanks {
				roster.Size = max(roster.Size, g.Size)
			}
		}
	}
	var ranks []int
	for _, f := range j.files {
		t := &trace.Trace{Rank: f.file.Rank, File: f.file.Name, Listed: listed}
		for _, name := range f.usedGroups() {
			list, known := members.Of(name)
			t.AddGroup(trace.Group{Name: name, World: len(list) == 0 && (known || name == world)})
		}
		roster.Traces, ranks = append(roster.Traces, t), append(ranks, t.Rank)
	}
	groups, missing := roster.Members(&j.notes)
	slices.SortFunc(groups, func(a, b graph.Group) int { return text.Compare(a.Name, b.Name) })
	for _, g := range groups {
		g.ReusesKeys = true
		j.groups[g.Name] = &group{j.AddGroup(g), g.Ranks}
	}
	if missing != nil {
		return members.Names(), report.Error{Cause: missing}
	}
	return members.Names(), members.NoteGap(&j.notes, ranks)
}
