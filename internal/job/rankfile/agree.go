package rankfile

import (
	"bytes"
	"context"

	"github.com/lockstep-sched/lockstep/graph/graphfile"
	"github.com/lockstep-sched/lockstep/internal/job/agree"
	"github.com/lockstep-sched/lockstep/internal/job/launch"
	"github.com/lockstep-sched/lockstep/schedule"
)

// Agree returns this rank's one file, read alone, and the edges for it on which all
// the ranks have agreed. The session is nil if there is no other rank.
func (in Input) Agree(
	ctx context.Context, s *launch.Session, opts schedule.Options,
) (*graphfile.Set, *agree.Answer, error) {
	var set *graphfile.Set
	summary, file, err := in.Summarize()
	if err == nil {
		in.Options.Stdin = bytes.NewReader(file.Data)
		set, err = in.readAlone()
	}
	decide := func(summaries [][]byte) ([][]byte, error) { return agree.Plan(summaries, opts) }
	answers := make([][]byte, 1)
	if s != nil {
		// A rank that has failed still comes, so that the others hear why.
		answers[0], _, err = s.Meet(ctx, "agree", summary, err, decide)
	} else if err == nil {
		answers, err = decide([][]byte{summary})
	}
	if err != nil {
		return nil, nil, err
	}
	answer, err := agree.Open(answers[0])
	return set, answer, err
}
