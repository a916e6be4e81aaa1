package command

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/graph/graphfile"
	"github.com/lockstep-sched/lockstep/internal/job/agree"
	"github.com/lockstep-sched/lockstep/internal/job/launch"
	"github.com/lockstep-sched/lockstep/internal/job/runplan"
	"github.com/lockstep-sched/lockstep/internal/report"
	"github.com/lockstep-sched/lockstep/schedule"
)

// rewriteAgreed is rewrite for one rank of several.
func rewriteAgreed(c *cli.Context, place launch.Place, out string) error {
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
		read.SkipShapes, read.Subset, read.Stdin = true, true, bytes.NewReader(file.Data)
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
		opts.Whole = true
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
	noteSkipped(c, set)
	return agree.SummarizeGraph(set.Graph(), report.Command)
}
