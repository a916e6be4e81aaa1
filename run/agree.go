package run

import (
	"cmp"
	"context"
	"time"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/job/agree"
	"github.com/lockstep-sched/lockstep/internal/job/meet"
	"github.com/lockstep-sched/lockstep/internal/report"
	"github.com/lockstep-sched/lockstep/schedule"
	"github.com/lockstep-sched/lockstep/store"
)

// Peers places a process in a job that has one process for each rank.
type Peers struct {
	// Store is shared by the job's processes. Jobs may use one store in turn; to
	// use it at the same time, each needs a prefix of its own. It must stay up
	// until every process has closed its job.
	Store      store.Store
	Rank, Size int
	// LocalRank picks the GPU: it numbers the processes of one machine.
	LocalRank int
	// Timeout is how long a rank may take to turn up. The default is 30 seconds.
	Timeout time.Duration
}

func (p *Peers) member() meet.Member {
	return meet.Member{Store: p.Store, Rank: p.Rank, Size: p.Size, Timeout: cmp.Or(p.Timeout, defaultTimeout)}
}

// Agree is [schedule.Serialize] for a job whose ranks each hold only their own
// graph. Every rank calls it. Rank 0 plans, by its options, and each gets a plan
// whose Patch is for its own graph, or else all get one [*schedule.Refusal].
// No collective is used, and a rank that does not turn up is an error.
//
// A rank's graph has no node of another rank, or is SPMD; or all hold the same
// graph. Its groups must list their true members.
func Agree(ctx context.Context, g *graph.Graph, peers Peers, opts schedule.Options) (*schedule.Plan, error) {
	summary, err := Summarize(g)
	answer, _, err := peers.member().Meet(ctx, "agree", summary, err, func(summaries [][]byte) ([][]byte, error) {
		return Decide(summaries, opts)
	})
	if err != nil {
		return nil, err
	}
	return Accept(answer)
}

// Summarize returns what the planner must know of a rank's graph. With [Decide]
// and [Accept] it makes up [Agree], for callers that carry the bytes themselves.
func Summarize(g *graph.Graph) ([]byte, error) { return agree.SummarizeGraph(g, report.Library) }

// Decide plans from the summaries of ranks 0, 1, 2 and so on, and returns an
// answer for each. See [Summarize].
func Decide(summaries [][]byte, opts schedule.Options) ([][]byte, error) {
	return agree.Plan(summaries, opts)
}

// Accept returns the plan in a rank's answer, or the refusal. See [Summarize].
func Accept(answer []byte) (*schedule.Plan, error) {
	a, err := agree.Open(answer)
	if err != nil {
		return nil, err
	}
	return &a.Plan, nil
}
