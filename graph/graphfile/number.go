package graphfile

import (
	"cmp"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep-sched/lockstep/internal/text"
)

// number gives each input its rank, and sorts them by it.
func number(inputs []*input) {
	names := make([]string, len(inputs))
	for i, in := range inputs {
		names[i] = filepath.Clean(in.path)
	}
	ranks := ranksIn(names)
	for i, in := range inputs {
		in.Rank = i
		if ranks != nil {
			in.Rank = ranks[i]
		}
	}
	slices.SortFunc(inputs, func(a, b *input) int { return cmp.Compare(a.Rank, b.Rank) })
}

var labelledRank = text.Pattern(`(?i)rank[-_=. ]?(\d+)`)

// ranksIn returns the numbers by which names differ, or nil if that is not clear.
// Of several, as in host3_rank7_pid4242, it takes the one that is called a rank,
// or else the one that counts from 0.
func ranksIn(names []string) []int {
	if len(names) < 2 {
		return nil
	}
	labelled := columns(names, func(name string) (found []string) {
		for _, match := range labelledRank().FindAllStringSubmatch(name, -1) {
			found = append(found, match[1])
		}
		return found
	})
	if len(labelled) > 0 {
		return labelled[0]
	}
	shared := names[0]
	for _, name := range names {
		for !strings.HasPrefix(name, shared) {
			shared = shared[:len(shared)-1]
		}
	}
	shared = strings.TrimRight(shared, "0123456789")
	candidates := columns(names, func(name string) []string { return numbers().FindAllString(name[len(shared):], -1) })
	for _, ranks := range candidates {
		if len(candidates) == 1 || slices.Max(ranks) == len(ranks)-1 {
			return ranks
		}
	}
	// Numbering the files by their order would hide that one is missing.
	if i := slices.IndexFunc(candidates, func(ranks []int) bool { return slices.Min(ranks) == 0 }); i >= 0 {
		return candidates[i]
	}
	return nil
}

// columns lines up the numbers that find sees in each name, last first, and
// returns the columns in which no two are equal. For h1_r0 and h1_r1 that is [0 1].
func columns(names []string, find func(string) []string) (distinct [][]int) {
	rows := make([][]string, len(names))
	for i, name := range names {
		rows[i] = find(name)
	}
	for back := 1; ; back++ {
		var column []int
		seen := map[int64]bool{}
		for _, row := range rows {
			if back > len(row) {
				return distinct
			}
			if n, err := strconv.ParseInt(row[len(row)-back], 10, 32); err == nil && !seen[n] {
				column, seen[n] = append(column, int(n)), true
			}
		}
		if len(column) == len(names) {
			distinct = append(distinct, column)
		}
	}
}
