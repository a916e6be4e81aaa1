package schedule_test

import (
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/graph/graphfile"
	"github.com/lockstep-sched/lockstep/schedule"
)

func TestARefusedInputHasItsFinding(t *testing.T) {
	const file = `{"lockstep":1,"ranks":[{"rank":0,"nodes":[{"name":"a","op":"allreduce","group":"dp"}]}]}`
	_, err := graphfile.Parse("job.json", []byte(file))
	f, ok := schedule.FindingOf(fmt.Errorf("loading: %w", err))
	if !ok || f.Code != "members-unknown" || f.Evidence["group"] != "dp" ||
		!strings.Contains(f.Advice, "graphfile.Options.Groups") {
		t.Errorf("got %+v for %v", f, err)
	}
}

func TestARefusalHasItsFinding(t *testing.T) {
	s := newSketch(2)
	s.sum(0, "a")
	s.compute(1, "x")
	_, err := schedule.Serialize(s.graph(t), defaults)
	if f, ok := schedule.FindingOf(err); !ok || f.Code != "member-missing" {
		t.Errorf("got %+v for %v", f, err)
	}
}

func TestAPlainErrorHasNoFinding(t *testing.T) {
	for _, err := range []error{nil, io.EOF} {
		if f, ok := schedule.FindingOf(err); ok {
			t.Errorf("got %+v for %v", f, err)
		}
	}
}
