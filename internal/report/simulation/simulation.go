// Package simulation compares the predictions of several policies, as JSON and as a table.
package simulation

import (
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/text"
	"github.com/lockstep-sched/lockstep/schedule"
)

// A Comparison holds each policy's predictions for the steps of a graph.
type Comparison struct {
	Graph *graph.Graph
	Steps []Step
	// Fastest holds the best prediction for each step.
	Fastest []schedule.Prediction
}

// A Step is one step of the graph under each policy.
type Step struct {
	Name        string   `json:"name"`
	BoundUS     float64  `json:"bound_us"`
	Policies    []Policy `json:"policies"`
	Fastest     string   `json:"fastest"`
	Critical    []Span   `json:"critical_path,omitempty"`
	Assumptions []string `json:"assumptions"`
}

// A Policy is how long a step takes under one policy.
type Policy struct {
	Policy     string  `json:"policy"`
	TimeUS     float64 `json:"time_us"`
	ExposedUS  float64 `json:"exposed_us"`
	AboveBound float64 `json:"above_bound"`
}

// A Span is a node on the critical path.
type Span struct {
	Rank    int     `json:"rank"`
	Name    string  `json:"name"`
	Kind    string  `json:"kind"`
	StartUS float64 `json:"start_us"`
	CostUS  float64 `json:"cost_us"`
	Given   bool    `json:"given"`
}

func micros(d time.Duration) float64 { return float64(d) / 1e3 }

// Add takes a policy's prediction for each step. A tie goes to the policy added first.
func (c *Comparison) Add(policy schedule.Policy, predictions []schedule.Prediction) {
	for i, p := range predictions {
		if i == len(c.Steps) {
			c.Fastest = append(c.Fastest, p)
			c.Steps = append(c.Steps, Step{Name: p.Step, BoundUS: micros(p.Bound), Assumptions: p.Assumptions})
		}
		step := &c.Steps[i]
		aboveBound := float64(p.Time-p.Bound) / float64(max(p.Bound, 1))
		step.Policies = append(step.Policies, Policy{string(policy), micros(p.Time), micros(p.Exposed), aboveBound})
		if step.Fastest == "" || p.Time < c.Fastest[i].Time {
			c.Fastest[i], step.Fastest = p, string(policy)
		}
	}
}

// AddCriticalPaths gives each step the critical path of its fastest policy.
func (c *Comparison) AddCriticalPaths() {
	g := c.Graph
	for i, p := range c.Fastest {
		for _, s := range p.Spans {
			if s.Critical {
				c.Steps[i].Critical = append(c.Steps[i].Critical, Span{
					Rank: g.Rank(s.Node), Name: g.Name(s.Node), Kind: g.Op(s.Node).Kind.String(),
					StartUS: micros(s.Start), CostUS: micros(s.End - s.Start), Given: s.Given,
				})
			}
		}
	}
}

// String lays out a table for each step.
func (c *Comparison) String() string {
	tables := make([]string, len(c.Steps))
	for i, s := range c.Steps {
		tables[i] = s.table(c.Graph)
	}
	return strings.Join(tables, "\n\n")
}

func (s Step) table(g *graph.Graph) string {
	// One unit for the whole table keeps its columns comparable.
	scale, unit := 1.0, "us"
	if s.BoundUS >= 1e3 {
		scale, unit = 1e3, "ms"
	}
	show := func(us float64) string { return fmt.Sprintf("%.3f %s", us/scale, unit) }
	var b strings.Builder
	if len(g.Steps()) > 1 {
		b.WriteString("step " + text.Name(s.Name) + "\n")
	}
	table := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	row := func(cells ...string) { _, _ = fmt.Fprintln(table, strings.Join(cells, "\t")) } // a Builder does not fail
	row("POLICY", "STEP TIME", "EXPOSED COMM", "ABOVE BOUND")
	for _, p := range s.Policies {
		row(p.Policy, show(p.TimeUS), show(p.ExposedUS), fmt.Sprintf("%.1f%%", 100*p.AboveBound))
	}
	row("\nNo order can beat " + show(s.BoundUS) + ".")
	if len(s.Critical) > 0 {
		row("\nThe critical path under " + s.Fastest + ":")
		row("START", "TAKES", "COST", "RANK", "KIND", "NODE")
	}
	for _, n := range s.Critical {
		basis, rank := "assumed", fmt.Sprint(n.Rank)
		if n.Given {
			basis = "given"
		}
		if g.Traits().SPMD {
			rank = "all"
		}
		row(show(n.StartUS), show(n.CostUS), basis, rank, n.Kind, text.Name(n.Name))
	}
	_ = table.Flush()
	b.WriteString("\nThese times are predicted, not measured. They rest on:")
	for _, assumption := range s.Assumptions {
		b.WriteString("\n  - " + assumption)
	}
	return b.String()
}
