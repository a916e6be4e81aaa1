package view

import (
	"embed"
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/schedule"
)

//go:embed assets
var assets embed.FS

// A Page says what to draw.
type Page struct {
	Title   string
	Graph   *graph.Graph
	Options schedule.Options
	// Rewritten opens the page on the graph as a rewrite leaves it.
	Rewritten bool
	// Command rewrites the graph's files, once a policy is added. It may be empty.
	Command string
}

// WriteHTML verifies, orders and simulates the graph, and writes all that came
// of it as one page that loads nothing else. A job that cannot be ordered is
// drawn too, with the reason.
//
// Users' text reaches the page only as JSON, in which the encoder escapes every
// "<", and the scripts set it only as text.
func (p Page) WriteHTML(w io.Writer) error {
	data, err := p.gather()
	if err != nil {
		return err
	}
	files := map[string]string{}
	scripts := []string{"common.js", "layout.js", "graph.js", "waits.js", "timeline.js", "search.js", "panel.js"}
	for _, name := range append([]string{"page.html", "page.css"}, scripts...) {
		content, err := assets.ReadFile("assets/" + name)
		if err != nil {
			return err
		}
		files[name] = string(content)
	}
	var script strings.Builder
	for _, name := range scripts {
		script.WriteString(files[name])
	}
	parts := strings.NewReplacer("/*style*/", files["page.css"], "/*script*/", script.String())
	before, after, _ := strings.Cut(parts.Replace(files["page.html"]), "/*data*/")
	encoded, err := json.Marshal(data)
	if err == nil {
		_, err = fmt.Fprintf(w, "%s%s%s", before, encoded, after)
	}
	return err
}
