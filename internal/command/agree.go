package command

import (
	"errors"
	"fmt"
	"io"

	"github.com/urfave/cli/v2"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/job/agree"
	"github.com/lockstep-sched/lockstep/internal/job/rankfile"
)

func agreeCommand() *cli.Command {
	return &cli.Command{
		Name:  "agree",
		Usage: "plan from summaries that something else carries between the ranks",
		Description: "These are the two halves of `serialize rewrite --store`, for a job that has its own\n" +
			"way to pass bytes.",
		Subcommands: []*cli.Command{{
			Name:      "summarize",
			Usage:     "write the summary of one rank's file",
			ArgsUsage: "INPUT",
			Description: `Examples:
   serialize agree summarize rank0.pbtxt --target train -o summary0`,
			Flags: append(readFlags(),
				&cli.StringFlag{
					Name: "output", Aliases: []string{"o"}, Usage: "write to `OUT`", DefaultText: "standard output",
				}),
			Action: summarizeAction,
		}, {
			Name:      "plan",
			Usage:     "print, as JSON, the edges that each rank must add",
			ArgsUsage: "SUMMARY...",
			Description: `Give the summaries of ranks 0, 1, 2 and so on. "ranks" holds for each what
rewrite --json prints. If no order exists, it prints the report and exits 1.

Examples:
   serialize agree plan summary0 summary1 --policy key`,
			Flags: append(planFlags(), modelFlag(), chainFlag(),
				&cli.BoolFlag{Name: "json", Value: true, Hidden: true}),
			Action: planAction,
		}},
	}
}

// ownInput returns what this process was given to read.
func ownInput(c *cli.Context) (rankfile.Input, error) {
	if !c.Args().Present() {
		return rankfile.Input{}, usageError(c, errors.New("give this rank's graph file"), false)
	}
	read, err := readOptions(c)
	return rankfile.Input{Paths: c.Args().Slice(), Options: read}, err
}

func summarizeAction(c *cli.Context) error {
	in, err := ownInput(c)
	if err != nil {
		return err
	}
	summary, file, err := in.Summarize()
	if err == nil {
		err = spareInputs(c, "output", file.Name)
	}
	if err != nil {
		return err
	}
	return output(c.String("output"), func(w io.Writer) error {
		_, err := w.Write(summary)
		return err
	})
}

func planAction(c *cli.Context) error {
	opts, err := scheduleOptions(c)
	if err != nil {
		return err
	}
	summaries := make([][]byte, c.NArg())
	for rank := range summaries {
		file, err := rankfile.Read(c.Args().Get(rank), c.App.Reader)
		if errors.Is(err, rankfile.ErrNotOneFile) {
			return fmt.Errorf("%s is a directory, not a summary", c.Args().Get(rank))
		} else if err != nil {
			return err
		}
		summaries[rank] = file.Data
	}
	answers, err := agree.Plan(summaries, opts)
	if err != nil {
		return err
	}
	result := struct {
		Version int        `json:"version"`
		Ranks   []planJSON `json:"ranks"`
	}{Version: jsonVersion}
	for rank, data := range answers {
		a, err := agree.Open(data)
		if err != nil {
			return refused(c, err)
		}
		result.Ranks = append(result.Ranks, answerJSON(rank, a))
	}
	return printJSON(c, result)
}

func answerJSON(rank int, a *agree.Answer) planJSON {
	plan := a.Plan
	plan.Patch = nil
	result := newPlanJSON(nil, &plan)
	for _, e := range a.Edges {
		result.Edges = append(result.Edges, edgeJSON{Rank: rank, From: e.From.Name, To: e.To.Name, Scope: e.Scope})
	}
	plan.Patch = make(graph.Patch, len(a.Edges)) // which String counts
	result.Text = plan.String()
	return result
}
