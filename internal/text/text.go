// Package text compares and words the names and numbers that reach users.
package text

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/xrash/smetrics"
)

// Compare orders strings naturally: "2" comes before "10". Only equal strings tie.
func Compare(a, b string) int {
	i := 0
	for i < len(a) && i < len(b) && a[i] == b[i] {
		i++
	}
	for i > 0 && isDigit(a[i-1]) {
		i--
	}
	x, y := a[i:], b[i:]
	for x != "" && y != "" {
		if !isDigit(x[0]) || !isDigit(y[0]) {
			if x[0] != y[0] {
				return cmp.Compare(x[0], y[0])
			}
			x, y = x[1:], y[1:]
			continue
		}
		var m, n string
		m, x = cutNumber(x)
		n, y = cutNumber(y)
		if len(m) != len(n) {
			return cmp.Compare(len(m), len(n))
		}
		if m != n {
			return strings.Compare(m, n)
		}
	}
	if len(x) != len(y) {
		return cmp.Compare(len(x), len(y))
	}
	return strings.Compare(a, b)
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func cutNumber(s string) (digits, rest string) {
	start := 0
	for start < len(s) && s[start] == '0' {
		start++
	}
	end := start
	for end < len(s) && isDigit(s[end]) {
		end++
	}
	return s[start:end], s[end:]
}

// Name returns a user's name as it is, or quoted if a terminal would act on it.
func Name(s string) string {
	if s == "" || !utf8.ValidString(s) || strings.ContainsFunc(s, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return strconv.Quote(s)
	}
	return s
}

// Count returns "1 rank" or "2 ranks".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// Ranks folds ranks into "rank 3" or "ranks 0-1022, 1024".
func Ranks(ranks []int) string {
	ranks = slices.Compact(slices.Sorted(slices.Values(ranks)))
	if len(ranks) == 1 {
		return fmt.Sprint("rank ", ranks[0])
	}
	const most = 8
	var runs []string
	for i := 0; i < len(ranks); {
		if len(runs) == most {
			return fmt.Sprintf("ranks %s and %d more", strings.Join(runs, ", "), len(ranks)-i)
		}
		j := i
		for j+1 < len(ranks) && ranks[j+1] == ranks[j]+1 {
			j++
		}
		run := strconv.Itoa(ranks[i])
		if j == i {
			runs = append(runs, run)
		} else {
			runs = append(runs, run+"-"+strconv.Itoa(ranks[j]))
		}
		i = j + 1
	}
	return "ranks " + strings.Join(runs, ", ")
}

// List joins items as "a, b and c", naming at most that many.
func List(items []string, most int) string {
	if len(items) > most {
		items = append(items[:most:most], fmt.Sprintf("%d more", len(items)-most))
	}
	if len(items) < 2 {
		return strings.Join(items, "")
	}
	return strings.Join(items[:len(items)-1], ", ") + " and " + items[len(items)-1]
}

// Nearest returns the index of the candidate that name may be a misspelling of, or -1.
func Nearest(name string, candidates []string) int {
	const longest = 512 // the distance is quadratic
	best, least := -1, max(len(name)/3, 1)+1
	for i, c := range candidates {
		if len(name) > longest || len(c)-len(name) > least || len(name)-len(c) > least {
			continue
		}
		if d := smetrics.WagnerFischer(name, c, 1, 1, 1); d < least || d == least && best >= 0 && c < candidates[best] {
			best, least = i, d
		}
	}
	return best
}
