package command

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/report/view"
	"github.com/lockstep-sched/lockstep/internal/text"
	"github.com/lockstep-sched/lockstep/schedule"
)

func simulateCommand() *cli.Command {
	return &cli.Command{
		Name:      "simulate",
		Usage:     "predict the step time of each policy",
		ArgsUsage: "INPUT...",
		Description: `Uses the costs that the graph gives, and estimates the rest from shapes. The
critical path and the trace are those of the fastest policy. Exits 1 if the job
cannot be ordered, and 3 if there is nothing to go on.

Examples:
   serialize simulate job.json
   serialize simulate model.hlo --bandwidth 230 --latency 10us --critical-path
   serialize simulate job.json --policy wave --trace wave.json`,
		Flags: graphFlags(append([]cli.Flag{
			&cli.StringFlag{Name: "policy", Usage: "simulate only `POLICY`: wave, key or overlap"},
			&cli.BoolFlag{Name: "critical-path", Usage: "list the nodes that decide the step's time", DisableDefaultText: true},
			traceFlag(),
		}, hardwareFlags()...)...),
		Action: simulate,
	}
}

type simulationJSON struct {
	Version int        `json:"version"`
	Steps   []stepJSON `json:"steps"`
	*notesJSON
	Text string `json:"text"`
}

type stepJSON struct {
	Name        string       `json:"name"`
	BoundUS     float64      `json:"bound_us"`
	Policies    []policyJSON `json:"policies"`
	Fastest     string       `json:"fastest"`
	Critical    []spanJSON   `json:"critical_path,omitempty"`
	Assumptions []string     `json:"assumptions"`
}

type policyJSON struct {
	Policy     string  `json:"policy"`
	TimeUS     float64 `json:"time_us"`
	ExposedUS  float64 `json:"exposed_us"`
	AboveBound float64 `json:"above_bound"`
}

type spanJSON struct {
	Rank    int     `json:"rank"`
	Name    string  `json:"name"`
	Kind    string  `json:"kind"`
	StartUS float64 `json:"start_us"`
	CostUS  float64 `json:"cost_us"`
	Given   bool    `json:"given"`
}

func micros(d time.Duration) float64 { return float64(d) / 1e3 }

func simulate(c *cli.Context) error {
	set, opts, err := load(c, allShapes)
	if err != nil {
		return err
	}
	policies := []schedule.Policy{schedule.Wave, schedule.Key, schedule.Overlap}
	if opts.Policy != "" {
		policies = []schedule.Policy{opts.Policy}
	}
	g, result := set.Graph(), simulationJSON{Version: jsonVersion, notesJSON: notesOf(c)}
	opts.Agreed = true                // a prediction is for ranks that run what the graph says
	var fastest []schedule.Prediction // by step
	for _, opts.Policy = range policies {
		predictions, err := schedule.Simulate(g, opts)
		if errors.Is(err, schedule.ErrNoPrediction) {
			tell("serialize", err.Error())
			return exitUnknown
		} else if err != nil {
			return refused(c, err)
		}
		for i, p := range predictions {
			if i == len(fastest) {
				fastest = append(fastest, p)
				result.Steps = append(result.Steps, stepJSON{Name: p.Step, BoundUS: micros(p.Bound), Assumptions: p.Assumptions})
			}
			step := &result.Steps[i]
			step.Policies = append(step.Policies, policyJSON{
				string(opts.Policy), micros(p.Time), micros(p.Exposed), float64(p.Time-p.Bound) / float64(max(p.Bound, 1)),
			})
			if step.Fastest == "" || p.Time < fastest[i].Time {
				fastest[i], step.Fastest = p, string(opts.Policy)
			}
		}
	}
	var parts []string
	for i := range result.Steps {
		if c.Bool("critical-path") {
			result.Steps[i].Critical = criticalPath(g, fastest[i])
		}
		parts = append(parts, result.Steps[i].text(g))
	}
	if c.IsSet("trace") {
		if err := saveTrace(c.String("trace"), view.PredictedEvents(g, fastest)); err != nil {
			return err
		}
	}
	if result.Text = strings.Join(parts, "\n\n"); c.Bool("json") {
		return writeJSON(os.Stdout, result)
	}
	return say(os.Stdout, result.Text)
}

func criticalPath(g *graph.Graph, p schedule.Prediction) (path []spanJSON) {
	for _, s := range p.Spans {
		if s.Critical {
			path = append(path, spanJSON{g.Rank(s.Node), g.Name(s.Node), g.Op(s.Node).Kind.String(), micros(s.Start), micros(s.End - s.Start), s.Given})
		}
	}
	return path
}

func (s stepJSON) text(g *graph.Graph) string {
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
	return b.String() + "\n" + strings.Join(slices.Insert(slices.Clone(s.Assumptions), 0, "These times are predicted, not measured. They rest on:"), "\n  - ")
}
