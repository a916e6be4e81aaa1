// Package report puts findings into words, for the terminal, for JSON and for the
// page. It does no I/O, and nothing else in lockstep builds or parses its sentences.
//
// Each file words the causes of the file with the same name in package finding.
package report

import (
	"fmt"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// An Audience is who reads the advice.
type Audience bool

// A Go program sets options, where a user of the command passes flags.
const (
	Library Audience = false
	Command Audience = true
)

// Words is a cause put into words.
type Words struct {
	// Message says what was found. Its first line is a clause in lower case, and
	// indented lines of evidence may follow.
	Message string
	// Advice says what to do, in whole sentences. It may be empty.
	Advice string
}

// topics are tried in turn. Each reports whether the cause is one of its own.
var topics = []func(*writer, finding.Cause) bool{
	(*writer).assume,
	(*writer).match,
	(*writer).order,
	(*writer).job,
	(*writer).fx,
	(*writer).run,
	(*writer).worker,
	(*writer).pipeline,
	(*writer).plan,
	(*writer).files,
	(*writer).input,
	(*writer).slips,
	(*writer).tensorFlow,
	(*writer).trace,
	(*writer).rootCause,
	(*writer).flight,
	(*writer).logs,
	(*writer).snapshots,
	(*writer).chakra,
	(*writer).hlo,
	(*writer).watch,
	(*writer).executions,
	(*writer).rehearse,
}

// Word puts a cause into words.
func (a Audience) Word(c finding.Cause) Words {
	if v, ok := c.(finding.Verbatim); ok {
		return Words{Message: v.Text}
	}
	if words, ok := a.repeats(c); ok {
		return words
	}
	if words, ok := a.alsoFound(c); ok {
		return words
	}
	w := &writer{Audience: a}
	for _, topic := range topics {
		if topic(w, c) {
			return Words{strings.Join(w.lines, "\n"), strings.Join(w.advice, " ")}
		}
	}
	panic(fmt.Sprintf("no words for %T", c)) // a test sees to it that every cause has them
}

// WordFinding is Word for a cause in its step.
func (a Audience) WordFinding(f finding.Finding) Words {
	words := a.Word(f.Cause)
	if f.Step != "" {
		words.Message = "in step " + text.Name(f.Step) + ", " + words.Message
	}
	return words
}

// Line words a cause with its advice, as an item of a list of assumptions or notes.
func (a Audience) Line(c finding.Cause) string { return a.Word(c).String() }

// Lines is Line for each cause, without repeats.
func (a Audience) Lines(causes []finding.Cause) []string {
	lines, seen := []string{}, map[string]bool{}
	for _, c := range causes {
		if line := a.Line(c); !seen[line] {
			lines, seen[line] = append(lines, line), true
		}
	}
	return lines
}

// Freeze returns a note with words in place of its cause, to be stored or sent.
// Causes may change between releases, and what was stored must still open.
func (a Audience) Freeze(n graph.Note) graph.Note {
	c := finding.FromNote(n)
	return graph.Note{Kind: n.Kind, Text: a.Line(c), Code: c.Class().Code, Nodes: n.Nodes}
}

func (w Words) String() string {
	switch {
	case w.Advice == "":
		return w.Message
	case strings.Contains(w.Message, "\n"):
		return w.Message + "\n" + w.Advice
	}
	return w.Message + ". " + w.Advice
}

// An Error is a cause for which an input or a call is refused. Its text has no
// advice, since it does not know its reader: the command adds its own, and a
// Go program asks schedule.FindingOf.
type Error struct{ Cause finding.Cause }

func (e Error) Error() string { return Library.Word(e.Cause).Message }
