package flight

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/model/trace"
)

// world is the name of the group of all ranks. gloo lists its members under "".
const world = "0"

// listMembers reads the dumps' lists of members, and from them the size of the job. A dump
// may be nil. It returns the names of all groups, and the world even if it was never used.
func listMembers(dumps []*dump, job *trace.Job) (groups []string, err error) {
	parsed, names := map[string][]int{}, map[string]bool{world: true}
	for _, d := range dumps {
		if d == nil {
			continue
		}
		d.Listed = make(map[string][]int, len(d.config))
		for name, spelled := range d.config {
			ranks, ok := parsed[spelled]
			if !ok {
				if ranks, err = parseRanks(spelled); err != nil {
					return nil, fmt.Errorf("%s: the ranks of group %q: %w", d.File, name, err)
				}
				parsed[spelled] = ranks
			}
			if ranks == nil {
				continue
			}
			if job.Size == 0 && (name == world || name == "") {
				job.Size = slices.Max(ranks) + 1
			}
			d.Listed[name], names[name] = ranks, true
		}
		for _, u := range d.uses {
			names[u.name] = true
		}
	}
	delete(names, "")
	return slices.Collect(maps.Keys(names)), nil
}

// parseRanks reads "[0, 1]". It returns nil for "[]".
func parseRanks(spelled string) (ranks []int, err error) {
	for word := range strings.FieldsFuncSeq(spelled, func(r rune) bool { return strings.ContainsRune("[], ", r) }) {
		rank, err := strconv.Atoi(word)
		if err != nil || rank < 0 || rank >= trace.MaxRanks {
			return nil, fmt.Errorf("%.20q is not a number below %d", word, trace.MaxRanks)
		}
		ranks = append(ranks, rank)
	}
	return ranks, nil
}

var (
	lastNumber = regexp.MustCompile(`(\d+)\D*$`)
	extension  = regexp.MustCompile(`(\.json|\.pkl|\.pickle)?(\.gz)?$`)
)

// refuseDuplicates keeps two forms of one rank's dump from posing as two ranks.
func refuseDuplicates(files []format.File) error {
	seen := map[string]string{}
	for _, f := range files {
		stem := extension.ReplaceAllString(f.Name, "")
		if other, ok := seen[stem]; ok {
			return fmt.Errorf("%s and %s are dumps of one rank; pass one for each rank, and prefer the pickle",
				other, f.Name)
		}
		seen[stem] = f.Name
	}
	return nil
}

// ranksOf returns the rank of each file. A dump does not hold its rank, so that is the
// number in its name, unless the first dump that was read shows that it cannot be.
func ranksOf(files []format.File, dumps []*dump, notes *format.Notes) []int {
	ranks := make([]int, len(files))
	for i, f := range files {
		ranks[i] = f.Rank
	}
	// A file that is alone has no others to differ from.
	if match := lastNumber.FindStringSubmatch(filepath.Base(files[0].Name)); match != nil && len(files) == 1 {
		if n, err := strconv.Atoi(match[1]); err == nil && n < trace.MaxRanks {
			ranks[0] = n
		}
	}
	// With a file for each rank and none numbered 0, they count from 1 or are process IDs.
	// Numbers that start at 0 are ranks, even if one is missing among them.
	config := cmp.Or(dumps...).config
	listed, _ := parseRanks(cmp.Or(config[world], config[""]))
	listed = slices.Compact(slices.Sorted(slices.Values(listed)))
	if len(listed) == len(files) && slices.Max(listed) == len(files)-1 && slices.Min(ranks) > 0 {
		notes.Add(finding.FilesInRankOrder{First: files[0].Name})
		return listed
	}
	return ranks
}
