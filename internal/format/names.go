package format

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// Collectives names the ops that communicate in every hand-written format.
var Collectives = strings.Fields("allreduce allgather reducescatter alltoall barrier broadcast reduce send recv")

// Unmistakable are those of the Collectives whose names no compute op has.
var Unmistakable = Collectives[:4]

// OpOnlyFields are the fields that only an op that communicates should have.
var OpOnlyFields = []string{"peer", "pairs", "root", "group", "reduce"}

var grouped = regexp.MustCompile(`(?i)conv|norm|shuffle`)

// CountsGroups reports whether a compute op's group is a number of groups of
// channels, as a convolution's is.
func CountsGroups(op, group string) bool {
	return group != "" && strings.Trim(group, "0123456789") == "" && grouped.MatchString(op)
}

// letters returns the letters of s, in lower case.
func letters(s string) string {
	return strings.Map(func(r rune) rune {
		if r < 'a' || r > 'z' {
			return -1
		}
		return r
	}, strings.ToLower(s))
}

// Misspells returns the word that s spells but for case, punctuation and one
// letter that is wrong, added, left out or swapped with the next.
func Misspells(s string, words []string) string {
	s = letters(s)
	if slices.Contains(words, s) {
		return s
	}
	for _, word := range words {
		a, b := s, word
		for a != "" && b != "" && a[0] == b[0] {
			a, b = a[1:], b[1:]
		}
		for a != "" && b != "" && a[len(a)-1] == b[len(b)-1] {
			a, b = a[:len(a)-1], b[:len(b)-1]
		}
		if len(a) <= 1 && len(b) <= 1 || len(a) == 2 && len(b) == 2 && a[0] == b[1] && a[1] == b[0] {
			return word
		}
	}
	return ""
}

// Resembles returns the kind of op that s may be a slip for. A longer name may be
// further off.
func Resembles(s string, kinds []string) string {
	s = letters(s)
	switch s {
	case "end", "seed", "sent", "rec", "rev", "reduced", "reducer", "received", "receiver":
		return ""
	}
	if Misspells(s, []string{"receive"}) != "" {
		s = "recv"
	}
	if i := text.Nearest(s, kinds); i >= 0 && len(s)-len(kinds[i]) <= 1 && len(kinds[i])-len(s) <= 1 {
		return kinds[i]
	}
	return Misspells(s, kinds)
}

// LibraryName matches what communication libraries call their ops.
var LibraryName = regexp.MustCompile(`(?i)all[-_ ]?(reduce|gather|to[-_ ]?all)|reduce[-_ ]?scatter|` +
	`cross[-_ ]?replica|send_?recv|collective|nccl|horovod|c10d|bcast|` +
	`^(mpi|byteps|kungfu)|^(xla|_|_host)?(send|recv)$|` +
	`(^|[^a-z])((mpi|hvd|gloo|dist|distributed)[-_.:]|(p(sum|mean|max|min|permute|broadcast)|i(send|recv))([^a-z]|$))`)

var completion = regexp.MustCompile(`(?i)(^|[.:])wait|done$`)

var plainly = append([]string{"barrier", "send", "recv"}, Unmistakable...)

// NamedLikeCollective reports whether a hand-written op may communicate, going by
// its name. The wait for one does not.
func NamedLikeCollective(op string) bool {
	word := letters(op)
	return word == "comm" || word == "communication" || Resembles(op, plainly) != "" ||
		LibraryName.MatchString(op) && !completion.MatchString(op)
}

// Lookalikes remembers [NamedLikeCollective], which is slow to ask of every node.
type Lookalikes map[string]bool

// Has reports whether an op is named like a collective.
func (l Lookalikes) Has(op string) bool {
	like, known := l[op]
	if !known {
		like = NamedLikeCollective(op)
		l[op] = like
	}
	return like
}

// NamesKind reports whether a field beside an op says that the node communicates.
// The "reduce" beside ReduceSum does not.
func NamesKind(value, op string) bool {
	word := letters(value)
	if kind, _ := graph.ParseKind(word); kind != graph.Compute && !slices.Contains(plainly, word) {
		return !strings.Contains(letters(op), word)
	}
	return NamedLikeCollective(value)
}

// MayCommunicate returns the doubt about an op that was read as compute, though it has
// one of the [OpOnlyFields] or, if field is empty, is named like a collective.
func MayCommunicate(op, field string) finding.Cause {
	return finding.OpMayCommunicate{Type: op, Field: field, Resembles: Resembles(op, Collectives)}
}

// Suggest returns the end of a parse error that offers a near match, if there is one.
func Suggest(name string, candidates []string) string {
	if near := Nearest(name, candidates); near != "" {
		return fmt.Sprintf("; did you mean %q?", near)
	}
	return ""
}
