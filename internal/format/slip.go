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

// LibraryName matches what communication libraries call their ops.
var LibraryName = regexp.MustCompile(`(?i)all[-_ ]?(reduce|gather|to[-_ ]?all)|reduce[-_ ]?scatter|cross[-_ ]?replica|send_?recv|` +
	`collective|nccl|horovod|c10d|bcast|^(mpi|byteps|kungfu)|^(xla|_|_host)?(send|recv)$|` +
	`(^|[^a-z])((mpi|hvd|gloo|dist|distributed)[-_.:]|(p(sum|mean|max|min|permute|broadcast)|i(send|recv))([^a-z]|$))`)

var completion = regexp.MustCompile(`(?i)(^|[.:])wait|done$`)

// NamedLikeCollective reports whether a hand-written op may be a collective, going
// by its name. The wait for one is not.
func NamedLikeCollective(op string) bool {
	return Resembles(op, Unmistakable) != "" || LibraryName.MatchString(op) && !completion.MatchString(op)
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
