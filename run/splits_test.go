package run_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/run"
)

func TestUnevenSplitsArePaddedOrRefused(t *testing.T) {
	for op, fields := range map[string][2]string{
		"alltoall": {`"send_counts":[1,2],"recv_counts":[1,5]`, `"send_counts":[5,4],"recv_counts":[2,4]`},
		"gather":   {`"shape":[1],"recv_counts":[1,3]`, `"shape":[3]`},
		"scatter":  {`"shape":[1],"send_counts":[1,3]`, `"shape":[3]`},
	} {
		node := func(fields string) string {
			return fmt.Sprintf(`{"name":"a","op":%q,"group":"world","root":0,"dtype":"float32",%s}`, op, fields)
		}
		g := job(node(fields[0]), node(fields[1]))
		report, err := steps(t.Context(), g, 1, run.Options{})
		if err != nil || !strings.Contains(fmt.Sprint(report.Notes), "padded to the largest") {
			t.Errorf("%s: got %+v, %v", op, report, err)
		}
		_, err = steps(t.Context(), g, 1, run.Options{Tensors: true})
		wantError(t, err, "a has uneven splits")
	}
}

func TestAGraphWithSplitsKeepsItsSize(t *testing.T) {
	g := fed(graph.Op{Kind: graph.AllToAll, Splits: &graph.Splits{Send: []int64{2, 2}}})
	if report, err := steps(t.Context(), g, 1, run.Options{}); err != nil || len(report.Notes) > 0 {
		t.Errorf("got %+v, %v", report, err)
	}
	_, err := steps(t.Context(), g, 1, run.Options{Ranks: 3})
	wantError(t, err, "has a count for each")
}
