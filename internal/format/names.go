package format

import (
	"fmt"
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
// further off, and a short one must start as the kind does: "Bend" is no "send".
func Resembles(s string, kinds []string) string {
	s = letters(s)
	switch s {
	case "", "seed", "sent", "rec", "rev", "reduced", "reducer", "received", "receiver":
		return ""
	}
	if s[0] == 'r' && Misspells(s, []string{"receive"}) != "" {
		s = "recv"
	}
	kind := Misspells(s, kinds)
	if i := text.Nearest(s, kinds); i >= 0 && len(s)-len(kinds[i]) <= 1 && len(kinds[i])-len(s) <= 1 {
		kind = kinds[i]
	}
	if kind != "" && len(kind) <= len("barrier") && kind[0] != s[0] {
		return ""
	}
	return kind
}

var libraryName = text.Pattern(`(?i)all[-_ ]?(reduce|gather|(to|2)[-_ ]?all)|reduce[-_ ]?scatter|` +
	`cross[-_ ]?replica|send_?recv|collective|[nrhx]ccl|horovod|c10d|bcast|` +
	`^(mpi|byteps|kungfu)|^(xla|_|_host)?(send|recv)$|` +
	`(^|[^a-z])((mpi|hvd|gloo|dist|distributed)[-_.:]|(p(sum|mean|max|min|permute|broadcast)|i(send|recv))([^a-z]|$))`)

// NamedByLibrary reports whether an op is named as communication libraries name theirs.
func NamedByLibrary(op string) bool { return matchesWords(libraryName(), op) }

var (
	completion = text.Pattern(`(?i)(^|[.:])wait|done$`)
	// In PyTorch, "dist" is also short for a probability distribution.
	distribution = text.Pattern(`(?i)^dist\.(i?cdf|r?sample|(log_)?prob|entropy)$`)
	// These communicate, though no one word of their names says so.
	compound = text.Pattern(`(?i)p2p|sync[-_]?(batch[-_]?norm|bn)`)

	transferWords = vocabularyOf("send recv receive isend irecv comm communicate communication")
	// A broadcast may stretch a tensor, and a barrier may hold back a compiler or a thread.
	stretchWords = vocabularyOf(`to in dim dims axis axes like shape shapes args arrays tensors
		add sub mul div plus minus mod pow power maximum minimum equal greater lesser logical matmul`)
	localBarrierWords = vocabularyOf("opt optimization optimisation fusion memory mem thread block warp log option")
)

// NamedLikeCollective reports whether a hand-written op may communicate, going by
// its name. The wait for one does not.
func NamedLikeCollective(op string) bool {
	if completion().MatchString(op) || distribution().MatchString(op) {
		return false
	}
	words := wordsOf(op)
	return words.has(transferWords) ||
		slices.Contains(words, "broadcast") && (!words.has(stretchWords) || words.has(partyWords)) ||
		slices.Contains(words, "barrier") && !words.has(localBarrierWords) ||
		Resembles(op, Collectives) != "" || NamedByLibrary(op) || matchesWords(compound(), op)
}

var partyWords = vocabularyOf("all rank ranks peer peers workers replicas group world")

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

// namesKind reports whether a field beside an op says that the node communicates.
// The "reduce" beside ReduceSum does not.
func (l Lookalikes) namesKind(value, op string) bool {
	word := strings.ToLower(value)
	switch kind, _ := graph.ParseKind(word); kind {
	case graph.Broadcast, graph.Reduce, graph.Gather, graph.Scatter, graph.Permute:
		return !strings.Contains(letters(op), word)
	}
	return l.Has(value)
}

// MayCommunicate returns the doubt about an op that was read as compute, though it has
// a field that speaks of other ranks or, if field is empty, is named like a collective.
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
