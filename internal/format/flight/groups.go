package flight

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// maxRank bounds the ranks that are looked for between those that left a dump.
const maxRank = 1 << 20

// A group is a process group.
type group struct {
	name     string
	listed   []int // its members, in the order that transfers count them
	sorted   []int // listed, for searching
	inferred bool  // listed is only those that logged it
	loggers  []*dump
	holders  int   // loggers whose rings hold a collective of it
	ranks    []int // the members that are compared, sorted
	from     int32 // the first sequence number that is compared
	id       graph.GroupID
}

// findGroups joins the groups that the dumps logged, and notes absent ranks.
func (j *job) findGroups(given map[string][]int) error {
	type identity struct{ name, ranks string }
	lists, configs := map[string][]int{}, map[string][]string{}
	for _, d := range j.dumps {
		for name, spelled := range d.config {
			ranks, ok := lists[spelled]
			if !ok {
				var err error
				if ranks, err = parseRanks(spelled); err != nil {
					return fmt.Errorf("%s: the ranks of group %q: %w", d.file.Name, name, err)
				}
				lists[spelled] = ranks
				j.expect(ranks)
			}
			if ranks != nil && !slices.Contains(configs[name], spelled) {
				configs[name] = append(configs[name], spelled)
			}
		}
	}
	for _, ranks := range given {
		j.expect(ranks)
	}
	if configs["0"] == nil && configs[""] == nil && given["0"] == nil {
		j.AddNote(graph.Assumption, fmt.Sprintf("the job has no rank past %d; the dumps do not list the world, but --group 0=RANKS can", j.size-1))
	}
	groups, names := map[identity]*group{}, map[string]int{}
	for _, d := range j.dumps {
		for i := range d.groups {
			// Groups that were split from one may share a name.
			logged := &d.groups[i]
			id := identity{name: logged.name}
			if all := configs[id.name]; given[id.name] == nil && all != nil {
				if id.ranks = d.config[id.name]; lists[id.ranks] == nil {
					id.ranks = all[max(0, slices.IndexFunc(all, func(s string) bool { return slices.Contains(lists[s], d.rank) }))]
				}
			}
			g := groups[id]
			if g == nil {
				g = &group{name: id.name, listed: given[id.name]}
				if names[id.name]++; names[id.name] > 1 {
					g.name = fmt.Sprintf("%s#%d", id.name, names[id.name])
				}
				if g.listed == nil {
					g.listed = lists[id.ranks]
				}
				if g.listed == nil && logged.desc == "default_pg" {
					g.listed = j.world()
				}
				g.inferred, groups[id], j.groups = g.listed == nil, g, append(j.groups, g)
			}
			if logged.group, g.loggers = g, append(g.loggers, d); g.inferred {
				g.listed = append(g.listed, d.rank)
			}
		}
	}
	// The world exists even if it was never used.
	j.groupNames = slices.AppendSeq(slices.AppendSeq([]string{"0"}, maps.Keys(names)), maps.Keys(configs))
	j.groupNames = slices.DeleteFunc(j.groupNames, func(name string) bool { return name == "" })
	j.seatMembers()
	return nil
}

// parseRanks reads "[0, 1]". It returns nil for "[]".
func parseRanks(spelled string) (ranks []int, err error) {
	for word := range strings.FieldsFuncSeq(spelled, func(r rune) bool { return strings.ContainsRune("[], ", r) }) {
		rank, err := strconv.Atoi(word)
		if err != nil || rank < 0 || rank >= maxRank {
			return nil, fmt.Errorf("%.20q is not a number below %d", word, maxRank)
		}
		ranks = append(ranks, rank)
	}
	return ranks, nil
}

// expect widens the world to hold these ranks.
func (j *job) expect(ranks []int) {
	for _, rank := range ranks {
		j.size = max(j.size, min(rank, maxRank-1)+1)
	}
}

// world returns every rank that there is a sign of.
func (j *job) world() []int {
	if j.everyone == nil {
		for rank := range j.size {
			j.everyone = append(j.everyone, rank)
		}
	}
	return j.everyone
}

// seatMembers keeps, of each group's members, those whose dump was read.
func (j *job) seatMembers() {
	var inferred []string
	for _, g := range j.groups {
		for _, d := range j.dumps {
			if g.has(d.rank) {
				g.ranks = append(g.ranks, d.rank)
			}
		}
		for _, d := range g.loggers {
			if !g.has(d.rank) {
				j.doubt("outsider", "%s was taken for rank %d, which is not in its group %q; name each file by its global rank", d.file.Name, d.rank, g.name)
				g.ranks = append(g.ranks, d.rank)
			}
		}
		if slices.Sort(g.ranks); g.inferred {
			inferred = append(inferred, strconv.Quote(g.name))
		}
	}
	if inferred != nil {
		j.AddNote(graph.Assumption, fmt.Sprintf("a group's members are the ranks that logged it, for %s; one that never did is invisible, unless --group NAME=RANKS lists it",
			text.List(inferred, 5)))
	}
	absent := slices.DeleteFunc(slices.Clone(j.world()), func(rank int) bool { return j.given[rank] })
	if len(absent) > 0 {
		j.AddNote(graph.Doubt, fmt.Sprintf("there is no dump from %s, so only the others were compared; a rank that left none has often crashed first", text.Ranks(absent)))
	} else if len(j.given) == 1 {
		j.AddNote(graph.Doubt, "one rank's dump cannot show whether ranks agree; pass the directory that holds them all")
	} else if i := slices.IndexFunc(j.groups, func(g *group) bool { return g.inferred && len(g.ranks) == 1 }); i >= 0 {
		// Its work looks finished even if it timed out, waiting for the others.
		g := j.groups[i]
		j.AddNote(graph.Doubt, fmt.Sprintf("only rank %d logged group %q, so any other member never joined it or left no dump; list the members with --group NAME=RANKS",
			g.ranks[0], g.name))
	}
}

func (g *group) has(rank int) bool {
	if g.sorted == nil {
		if g.sorted = g.listed; !slices.IsSorted(g.sorted) {
			g.sorted = slices.Sorted(slices.Values(g.listed))
		}
	}
	_, ok := slices.BinarySearch(g.sorted, rank)
	return ok
}
