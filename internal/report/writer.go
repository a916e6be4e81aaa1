package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/text"
	"github.com/lockstep-sched/lockstep/tensor"
)

// A writer collects the words for one cause.
type writer struct {
	Audience
	lines, advice []string
}

// A phrase is text that is ready to print. Any plain string may be a user's.
type phrase string

// sprintf is fmt.Sprintf for evidence. With %v, a string is quoted if a terminal
// would act on it, a node is labelled, and a []int is ranks, as in "ranks 0-3".
func sprintf(format string, args ...any) phrase {
	worded := make([]any, len(args))
	for i, arg := range args {
		switch arg := arg.(type) {
		case string:
			worded[i] = text.Name(arg)
		case graph.Pos:
			worded[i] = text.Name(arg.String())
		case []int:
			worded[i] = text.Ranks(arg)
		case finding.Node:
			worded[i] = label(arg)
		case finding.Values:
			worded[i] = values(arg)
		default:
			worded[i] = arg
		}
	}
	return phrase(fmt.Sprintf(format, worded...))
}

// say adds a line to the message.
func (w *writer) say(format string, args ...any) {
	w.lines = append(w.lines, string(sprintf(format, args...)))
}

// advise adds sentences to the advice.
func (w *writer) advise(format string, args ...any) {
	w.advice = append(w.advice, string(sprintf(format, args...)))
}

// maxLines bounds the evidence that one message lists.
const maxLines = 12

// list adds an indented line for each item, and folds the middle of a long list.
func list[T any](w *writer, items []T, line func(T) phrase) {
	for i, item := range items {
		switch n := len(items); {
		case n <= maxLines || i < maxLines-2 || i == n-1:
			w.say("  %v", line(item))
		case i == maxLines-2:
			w.say("  ... %d more", n-maxLines+1)
		}
	}
}

// names joins names as "a, b and c", and counts those past the most.
func names(items []string, most int) phrase {
	quoted := make([]string, len(items))
	for i, item := range items {
		quoted[i] = text.Name(item)
	}
	return phrase(text.List(quoted, most))
}

func count(n int, noun string) phrase { return phrase(text.Count(n, noun)) }

// subject gives ranks with a verb that agrees: "rank 0 issues", "ranks 0-3 issue".
func subject(ranks []int, one, many phrase) phrase {
	if len(ranks) == 1 {
		return sprintf("%v %v", ranks, one)
	}
	return sprintf("%v %v", ranks, many)
}

// label names a node as its user does, with its key, its scope and what tells its call from others.
func label(n finding.Node) string {
	var extra []string
	if n.Key != "" {
		extra = append(extra, "key "+text.Name(n.Key))
	}
	if c := n.Call; c != nil {
		for _, part := range [][2]string{{"operand", c.Operand}, {"thread", c.Thread}, {"stream", c.Stream}} {
			if part[1] != "" {
				extra = append(extra, part[0]+" "+text.Name(part[1]))
			}
		}
	}
	if n.Scope != "" {
		extra = append(extra, "in "+text.Name(n.Scope))
	}
	if n.NextIteration {
		extra = append(extra, "next iteration")
	}
	if extra == nil {
		return text.Name(n.Name)
	}
	return fmt.Sprintf("%s [%s]", text.Name(n.Name), strings.Join(extra, ", "))
}

// at says where nodes are, in the file and in the user's program, to end a line.
func at(nodes ...finding.Node) phrase {
	var places, sources []string
	var last graph.Pos
	for _, n := range nodes {
		switch pos := n.Place; {
		case pos == last || pos.File == "":
		case pos.File == last.File && pos.Line > 0:
			places[len(places)-1] += fmt.Sprint(" and ", pos.Line)
		case pos.File == last.File && pos.Offset > 0:
			places[len(places)-1] += fmt.Sprint(" and ", pos.Offset)
		default:
			places = append(places, text.Name(pos.String()))
		}
		if n.Place.File != "" {
			last = n.Place
		}
		if n.Source != "" && !slices.Contains(sources, text.Name(n.Source)) {
			sources = append(sources, text.Name(n.Source))
		}
	}
	s := strings.Join(places, ", ")
	if sources != nil {
		s = strings.TrimPrefix(s+"; from "+strings.Join(sources, ", "), "; ")
	}
	if s == "" {
		return ""
	}
	return phrase("  (" + s + ")")
}

// values says what an op does, as in "allreduce sum of float32[1024]".
func values(v finding.Values) string {
	s := v.Kind.String()
	if v.Reduce != "" {
		s += " " + text.Name(string(v.Reduce))
	}
	if v.DType != "" || v.Shape != nil {
		s += " of " + text.Name(v.DType.String())
		if v.Shape != nil {
			s += v.Shape.String()
		}
		if n, ok := v.Shape.Count(); ok && len(v.Shape) > 1 {
			s += fmt.Sprintf(" (%d elements)", n)
		}
	}
	switch {
	case v.Peer != nil && v.Kind == graph.Send:
		s += fmt.Sprint(" to rank ", *v.Peer)
	case v.Peer != nil:
		s += fmt.Sprint(" from rank ", *v.Peer)
	case v.OtherRoot:
		s += " with another rank as root"
	case v.Root != nil:
		s += fmt.Sprint(" with root ", *v.Root)
	case v.Pairs != nil:
		s += fmt.Sprint(" over pairs ", v.Pairs)
	}
	if v.SendCounts != nil {
		s += ", sending " + splits(v.SendCounts)
	}
	if v.RecvCounts != nil {
		s += ", receiving " + splits(v.RecvCounts)
	}
	if v.Attrs != "" {
		s += ", " + text.Name(v.Attrs)
	}
	return s
}

// splits lists the counts for the first few members, as in "[2,?,4]".
func splits(counts []int64) string {
	s := tensor.Shape(counts[:min(len(counts), maxLines)]).String()
	if len(counts) > maxLines {
		return strings.TrimSuffix(s, "]") + ",...]"
	}
	return s
}
