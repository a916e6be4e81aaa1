package finding

import "github.com/lockstep-sched/lockstep/graph"

// One mistake in an input may be repeated thousands of times. These wrap or count other
// causes, so that the report stays short.

// A Site is where in a file something was found: at a node, at an edge, or neither.
type Site struct {
	Place    graph.Pos
	Node     string
	From, To string
}

// Located is a cause that was found at one or more sites. It has that cause's code.
type Located struct {
	Cause
	Sites []Site // the first of them, if there are very many
	Count int
}

func (c Located) Suspects() []Suspect {
	if accuser, ok := c.Cause.(Accuser); ok {
		return accuser.Suspects()
	}
	return nil
}

// Several is findings of one code that differ in their evidence.
type Several struct {
	Code     string
	Findings []Cause // the first of them, if there are very many
	Count    int
	// Accused holds the suspects of them all.
	Accused []Suspect `evidence:"-"`
}

func (c Several) Class() Class        { return Class{"several", c.Findings[0].Class().Kind} }
func (c Several) Suspects() []Suspect { return c.Accused }

// Doubted is an obstacle that a reader noted, and then read on past. It has that
// cause's code, and rules out "safe".
type Doubted struct{ Cause }

func (c Doubted) Class() Class { return Class{c.Cause.Class().Code, Doubt} }

// FindingsOmitted counts the findings that a result has no room for.
type FindingsOmitted struct{ Count int }

func (FindingsOmitted) Class() Class { return Class{"findings-omitted", Note} }
