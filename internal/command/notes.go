package command

import (
	"github.com/urfave/cli/v2"

	"github.com/lockstep-sched/lockstep/graph/graphfile"
)

// notesJSON repeats in a JSON result what the command said of its inputs and
// outputs on standard error, which a script may never see.
type notesJSON struct {
	Notes []string `json:"notes"`
	// Skipped holds the path of everything in a directory that was not read.
	Skipped []string `json:"skipped"`
}

// notesOf returns the notes that the command has given so far.
func notesOf(c *cli.Context) *notesJSON {
	const key = "notes"
	n, ok := c.App.Metadata[key].(*notesJSON)
	if !ok {
		n = &notesJSON{Notes: []string{}, Skipped: []string{}}
		c.App.Metadata[key] = n
	}
	return n
}

// note prints notes, and keeps them for the JSON result.
func note(c *cli.Context, messages ...string) {
	tell("note", messages...)
	n := notesOf(c)
	n.Notes = append(n.Notes, messages...)
}

// noteSkipped says what reading the inputs passed over.
func noteSkipped(c *cli.Context, set *graphfile.Set) {
	note(c, set.Notes()...)
	n := notesOf(c)
	n.Skipped = append(n.Skipped, set.Skipped()...)
}
