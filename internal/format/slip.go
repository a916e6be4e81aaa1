package format

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/lockstep-sched/lockstep/internal/text"
)

// Collectives names the ops that communicate in every hand-written format.
var Collectives = []string{"allreduce", "allgather", "reducescatter", "alltoall", "barrier", "broadcast", "reduce", "send", "recv"}

// Unmistakable are those of the Collectives whose names no compute op has.
var Unmistakable = Collectives[:4]

// Resembles returns the word that s spells but for case, punctuation and a slip.
func Resembles(s string, words []string) string {
	s = strings.Map(func(r rune) rune {
		if r < 'a' || r > 'z' {
			return -1
		}
		return r
	}, strings.ToLower(s))
	if i := text.Nearest(s, words); i >= 0 && len(s)-len(words[i]) <= 1 && len(words[i])-len(s) <= 1 {
		return words[i]
	}
	return ""
}

var (
	libraryName = regexp.MustCompile(`(?i)all[-_ ]?(reduce|gather|to[-_ ]?all)|reduce[-_ ]?scatter|collective|nccl|horovod|c10d|bcast|` +
		`cross[-_ ]?replica|send_?recv|(^|[^a-z])(mpi|hvd|gloo|dist|distributed)[-_.:]|` +
		`(^|[^a-z])(p(sum|mean|max|min|permute|broadcast)|i(send|recv))([^a-z]|$)`)
	completion = regexp.MustCompile(`(?i)wait|done`)
)

// NamedLikeCollective reports whether an op's name holds what a communication
// library calls a collective, and is not that of the wait for one.
func NamedLikeCollective(op string) bool {
	return Resembles(op, Unmistakable) != "" || libraryName.MatchString(op) && !completion.MatchString(op)
}

// MayCommunicate words the doubt about an op that was read as compute, though it
// names a group or is named nearly as a collective is.
func MayCommunicate(op string) string {
	name := text.Name(op)
	why := fmt.Sprintf("names a group: if it communicates, pass --op %s=KIND", name)
	if kind := Resembles(op, Collectives); kind != "" {
		why = fmt.Sprintf("looks like %q: spell it so, or pass --op %s=%s", kind, name, kind)
	} else if NamedLikeCollective(op) {
		why = fmt.Sprintf("is named like a collective: if it is one, pass --op %s=KIND", name)
	}
	return fmt.Sprintf("op %q was read as compute, but %s; if it is compute, pass --op %s=compute", op, why, name)
}

// Suggest returns the end of a message that offers a near match, if there is one.
func Suggest(name string, candidates []string) string {
	if i := text.Nearest(name, candidates); i >= 0 {
		return fmt.Sprintf("; did you mean %q?", candidates[i])
	}
	return ""
}
