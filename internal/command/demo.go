package command

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/graph/graphfile"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/sys/interrupt"
	"github.com/lockstep-sched/lockstep/run"
	"github.com/lockstep-sched/lockstep/schedule"
)

//go:embed demo.json
var demoGraph []byte

func demoCommand() *cli.Command {
	return &cli.Command{
		Name:  "demo",
		Usage: "show a race, fix it, and run the result; needs no file and no GPU",
		Description: `Two ranks each sum two gradients, and nothing says which sum goes first.

Examples:
   serialize demo
   serialize demo --backend host`,
		Flags:  []cli.Flag{backendFlag()},
		Action: demo,
	}
}

func demo(c *cli.Context) error {
	if err := noArguments(c); err != nil {
		return err
	}
	ctx, stop := interrupt.Context(c.Context)
	defer stop()
	set, err := graphfile.Parse("demo.json", demoGraph)
	if err != nil {
		return err
	}
	g := set.Graph()
	report, err := schedule.Verify(g, schedule.Options{ForCommand: true})
	if err != nil {
		return err
	}
	if report.Verdict != schedule.Racy {
		return fmt.Errorf("the demo's graph should be racy, and is %s", report.Verdict)
	}
	opts := run.Options{Backend: c.String("backend"), Replay: true, ForCommand: true}
	before, err := runOnce(ctx, g, opts)
	if !errors.Is(err, run.ErrWrong) {
		return cmp.Or(err, errors.New("the demo's race did not mix data"))
	}
	announce(before, finding.BackendChosen{})
	section("1. Two ranks each sum two gradients. Verify the graph (serialize verify):", report.Findings[0].String())
	section("2. Play that run (serialize run --as-is):", err.Error())

	plan, err := schedule.Serialize(g, schedule.Options{})
	if err != nil {
		return err
	}
	lines := []string{plan.String()}
	for _, e := range plan.Patch {
		lines = append(lines, fmt.Sprintf("  rank %d: %s -> %s", g.Rank(e.To), g.Name(e.From), g.Name(e.To)))
	}
	section("3. Fix one order (serialize rewrite):", strings.Join(lines, "\n"))
	if g, err = g.Apply(plan.Patch); err != nil {
		return err
	}
	after, err := runOnce(ctx, g, opts)
	section("4. Run it again, and check the sums (serialize run):", runText(after, err))
	if err != nil {
		return exitFault
	}
	return say(os.Stdout, "Now try your own graph: serialize verify FILE...")
}

func runOnce(ctx context.Context, g *graph.Graph, opts run.Options) (run.Report, error) {
	job, err := run.Prepare(ctx, g, opts)
	if err != nil {
		return run.Report{}, err
	}
	err = play(ctx, job, 1)
	return job.Report(), err
}

func section(title, body string) {
	fmt.Printf("%s\n\n   %s\n\n", title, strings.ReplaceAll(body, "\n", "\n   "))
}
