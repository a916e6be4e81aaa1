package report

import (
	"strings"

	"github.com/lockstep-sched/lockstep/internal/model/finding"
)

// repeats words a cause that stands for others. It gives the first, and counts the rest.
func (a Audience) repeats(c finding.Cause) (words Words, ok bool) {
	switch c := c.(type) {
	case finding.Located:
		where := site(c.Sites[0])
		if c.Count > 1 {
			where += " and " + count(c.Count-1, "other")
		}
		words = a.Word(c.Cause)
		words.Message = string(where) + ": " + words.Message
	case finding.Several:
		words = a.Word(c.Findings[0])
		first, evidence, _ := strings.Cut(words.Message, "\n")
		words.Message = paragraph(first+string(sprintf(" (and %d more like this)", c.Count-1)), evidence)
	case finding.Doubted:
		words = a.Word(c.Cause)
	case finding.FindingsOmitted:
		words.Message = string(sprintf("the list of findings is cut short, and leaves out %d more", c.Count))
	default:
		return words, false
	}
	return words, true
}

func site(s finding.Site) phrase {
	switch {
	case s.Node != "":
		return sprintf("%v: node %v", s.Place, s.Node)
	case s.From != "" || s.To != "":
		return sprintf("%v: edge %v -> %v", s.Place, s.From, s.To)
	}
	return sprintf("%v", s.Place)
}
