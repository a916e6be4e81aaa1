package command

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/urfave/cli/v2"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/graph/graphfile"
	"github.com/lockstep-sched/lockstep/internal/agree"
	"github.com/lockstep-sched/lockstep/internal/launch"
	"github.com/lockstep-sched/lockstep/internal/runplan"
	"github.com/lockstep-sched/lockstep/schedule"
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
				&cli.StringFlag{Name: "output", Aliases: []string{"o"}, Usage: "write to `OUT`", DefaultText: "standard output"}),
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

// summarize returns the summary of this rank's one file, and that file.
func summarize(c *cli.Context, paths []string) ([]byte, graphfile.File, error) {
	read, err := readOptions(c)
	if err != nil {
		return nil, graphfile.File{}, err
	}
	file, ok, err := ownFile(paths[0])
	if err == nil && (!ok || len(paths) > 1) {
		err = errNotOneFile
	}
	if err != nil {
		return nil, file, err
	}
	summary, err := agree.SummarizeFile(file, read)
	return summary, file, err
}

var errNotOneFile = errors.New("each rank agrees on one file or SavedModel; whoever holds all the files can pass them to one command")

func summarizeAction(c *cli.Context) error {
	if !c.Args().Present() {
		return usageError(c, errors.New("give this rank's graph file"), false)
	}
	summary, _, err := summarize(c, c.Args().Slice())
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
		file, _, err := ownFile(c.Args().Get(rank))
		if summaries[rank] = file.Data; err != nil {
			return err
		}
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
	return writeJSON(os.Stdout, result)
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

// rewriteAgreed is rewrite for one rank of several.
func rewriteAgreed(c *cli.Context, out string) error {
	place, err := findPlace(c)
	if err != nil {
		return err
	}
	opts, err := scheduleOptions(c)
	if err != nil {
		return err
	}
	paths, err := ownPaths(c, place.Rank)
	if err != nil {
		return err
	}
	ctx, stop := interruptible(c)
	defer stop()
	return inJob(ctx, c, place, func(s *launch.Session) error {
		set, a, err := agreeOnFile(ctx, c, s, paths, opts)
		if err != nil {
			return refused(c, err)
		}
		plan, err := a.Bind(set)
		if err != nil {
			return err
		}
		return deliver(c, set, forRank(out, place.Rank), plan, func() planJSON { return answerJSON(place.Rank, a) })
	})
}

func agreeOnFile(ctx context.Context, c *cli.Context, s *launch.Session, paths []string, opts schedule.Options) (*graphfile.Set, *agree.Answer, error) {
	var set *graphfile.Set
	summary, file, err := summarize(c, paths)
	if err == nil {
		read, _ := readOptions(c) // summarize has checked them
		read.SkipShapes, read.Stdin = true, bytes.NewReader(file.Data)
		set, err = read.Read(paths...)
	}
	decide := func(summaries [][]byte) ([][]byte, error) { return agree.Plan(summaries, opts) }
	answers := make([][]byte, 1)
	if s != nil {
		answers[0], _, err = s.Meet(ctx, "agree", summary, err, decide)
	} else if err == nil {
		answers, err = decide([][]byte{summary})
	}
	if err != nil {
		return nil, nil, err
	}
	a, err := agree.Open(answers[0])
	return set, a, err
}

// agreeToRun returns the whole job's graph on rank 0, ordered unless the user
// wants it as it is, and nil on the others. If it is refused, every rank is told.
func agreeToRun(ctx context.Context, c *cli.Context, s *launch.Session) (whole *graph.Graph, err error) {
	opts, err := scheduleOptions(c)
	if err != nil {
		return nil, err
	}
	summary, err := summarizeAny(c, s.Rank)
	answer, _, err := s.Meet(ctx, "agree", summary, err, func(summaries [][]byte) ([][]byte, error) {
		job, err := agree.Join(summaries, opts.Policy)
		if err != nil {
			return nil, err
		}
		if job.Shared {
			if job.Graph, err = runplan.Resize(job.Graph, c.Int("ranks")); err != nil {
				return nil, err
			}
		}
		if whole, err = order(c, job.Graph, func() (*schedule.Plan, error) { return job.Serialize(opts) }); err != nil {
			return agree.Refuse(err, s.Size)
		}
		if err := agree.CheckRanks(whole, s.Size); err != nil && whole.Traits().SPMD {
			return nil, fmt.Errorf("%w; --ranks %d would run it on all of them", err, s.Size)
		}
		return agree.Repeat(agree.Answer{}, s.Size)
	})
	if err == nil {
		_, err = agree.Open(answer)
	}
	return whole, err
}

// summarizeAny also takes all the files of a job, if every rank is given them.
func summarizeAny(c *cli.Context, rank int) ([]byte, error) {
	paths, err := ownPaths(c, rank)
	if err != nil {
		return nil, err
	}
	summary, _, err := summarize(c, paths)
	if !errors.Is(err, errNotOneFile) {
		return summary, err
	}
	read, _ := readOptions(c) // summarize has checked them
	read.SkipShapes = schedule.Policy(c.String("policy")) != schedule.Overlap
	set, err := read.Read(paths...)
	if err != nil {
		return nil, err
	}
	return agree.SummarizeGraph(set.Graph())
}
