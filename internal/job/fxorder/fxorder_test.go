package fxorder

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/internal/report"
	"github.com/lockstep-sched/lockstep/schedule"
)

// described returns the description of a rank's graph in a job of two.
func described(rank int, nodes ...string) json.RawMessage {
	return fmt.Appendf(nil, `{"lockstep": 1, "groups": {"0": [0, 1]}, "ranks": [{"rank": %d, "nodes": [%s]}]}`,
		rank, strings.Join(nodes, ","))
}

// sum returns an all-reduce of an input, in a node whose name has the input's and then a suffix.
func sum(name string, fields ...string) string {
	all := fmt.Sprintf(`"name": %q, "op": "allreduce", "group": "0", "reduce": "sum", "dtype": "float32"`, name) +
		fmt.Sprintf(`, "operand": %q`, name[:1])
	if !strings.Contains(strings.Join(fields, ""), "shape") {
		all += `, "shape": [4]`
	}
	return "{" + strings.Join(append([]string{all}, fields...), ", ") + "}"
}

func transfer(name, op string, peer int, fields string) string {
	return fmt.Sprintf(`{"name": %q, "op": %q, "group": "0", "peer": %d, "dtype": "int8", "shape": [null]%s}`,
		name, op, peer, fields)
}

func TestNames(t *testing.T) {
	g, err := read(described(1,
		sum("a"), sum("a2", `"inputs": ["a"]`), sum("b"), sum("b8", `"shape": [8]`), sum("c", `"tagged": "loss"`),
		transfer("in", "recv", 0, `, "tag": 3`), `{"name": "wait", "op": "barrier", "group": "0", "tensors": []}`,
		`{"name": "both", "op": "gather", "group": "0", "root": 0, "operand": "d; e",
			"tensors": [{"dtype": "int8", "shape": [2, null]}, {}]}`,
	), false)
	if err != nil {
		t.Fatal(err)
	}
	want := map[string]string{
		"a": "allreduce sum float32 of a", "a2": "allreduce sum float32 of a #2",
		"b": "allreduce sum float32[4] of b", "b8": "allreduce sum float32[8] of b",
		"c": "allreduce sum float32 tagged loss", "in": "int8 0->1 tag 3", "wait": "barrier",
		"both": "gather root 0 int8 ? of d; e",
	}
	for node := range want {
		want[node] += " in group 0"
	}
	if got := g.part(nil); !maps.Equal(got.Names, want) || got.AnySize ||
		g.keys[7] != "gather root 0 int8[2,?] ? of d; e" {
		t.Errorf("got %+v and %q", got, g.keys)
	}
}

// outcome sums up the edges of each rank, or the code of what went wrong.
func outcome(a *Agreement, err error) string {
	if refusal, ok := errors.AsType[*schedule.Refusal](err); ok {
		return refusal.Report.Findings[0].Code + ": " + refusal.Error()
	} else if err != nil {
		return report.Command.Failure(err).Code + ": " + report.Command.Explain(err)
	}
	var edges [][]Edge
	for _, part := range a.Parts {
		edges = append(edges, part.Edges)
	}
	return fmt.Sprint(edges)
}

func TestPlan(t *testing.T) {
	a, b, aAfterB, bAfterA := sum("a"), sum("b"), sum("a", `"after": ["b"]`), sum("b", `"after": ["a"]`)
	early, late := `"opaque": {"my::op": [0, 1]}`, `"opaque": {"my::op": [1, 1]}`
	const batch = `, "batch": "p2p"`
	for name, c := range map[string]struct {
		zero, one []string
		fixed     []int
		want      []string // the start of the outcome, and what else it holds
	}{
		"nothing":               {want: []string{"[[] []]"}},
		"in one order":          {[]string{b, a}, []string{b, a}, nil, []string{"[[] []]"}},
		"the first rank's":      {[]string{b, a}, []string{a, b}, nil, []string{"[[] [[b a]]]"}},
		"the only one possible": {[]string{b, a}, []string{a, bAfterA}, nil, []string{"[[[a b]] []]"}},
		"a fixed rank's":        {[]string{a, b}, []string{b, a}, []int{1}, []string{"[[[b a]] []]"}},
		"a batch": {
			[]string{a, transfer("p2p", "send", 1, batch), transfer("p2p[1]", "recv", 1, batch)},
			[]string{transfer("p2p", "recv", 0, batch), transfer("p2p[1]", "send", 0, batch), a},
			nil, []string{"[[] [[a p2p]]]"},
		},
		"forced apart": {[]string{b, aAfterB}, []string{a, bAfterA}, nil, []string{"", "deadlock: ", "random ops"}},
		"other inputs": {[]string{a}, []string{b}, nil, []string{"member-missing: mismatch", "lockstep.torch.tag"}},
		"alike": {
			[]string{a}, []string{a, sum("a2", `"source": "x.py:3"`)},
			nil, []string{"calls-indistinct: a and a2", "from x.py:3", "lockstep.torch.tag"},
		},
		"an opaque call out of place": {
			[]string{sum("a", early), b}, []string{b, sum("a", late)}, nil, []string{"opaque-call-astray", "my::op"},
		},
		"the same, with nothing to move": {
			[]string{sum("a", early), b}, []string{sum("a", late), b}, nil, []string{"[[] []]"},
		},
		"compute":          {[]string{`{"name": "a", "op": "gather"}`}, nil, nil, []string{": ", "no collective"}},
		"listed backwards": {[]string{aAfterB, b}, nil, nil, []string{": ", "listed before"}},
	} {
		got := outcome(Plan(Meeting{[]json.RawMessage{described(0, c.zero...), described(1, c.one...)}, c.fixed}))
		for i, want := range c.want {
			if i == 0 && !strings.HasPrefix(got, want) || !strings.Contains(got, want) {
				t.Errorf("%s: want %q in %s", name, want, got)
			}
		}
	}
	got := outcome(Plan(Meeting{Graphs: []json.RawMessage{described(0, a)}}))
	if !strings.HasPrefix(got, "member-not-agreeing") {
		t.Errorf("without rank 1: %s", got)
	}
}

func TestPlanAloneOrdersByKey(t *testing.T) {
	const root = `{"name": "c", "op": "broadcast", "group": "1", "root": 5}`
	var conditions []string
	for _, nodes := range [][]string{{sum("b"), root, sum("a")}, {root, sum("a"), sum("b")}} {
		description := strings.Replace(string(described(0, nodes...)), `"0": [0, 1]`, "", 1)
		plan, err := PlanAlone(Lone{json.RawMessage(description)})
		if err != nil || fmt.Sprint(plan.Edges) != "[[a b] [b c]]" {
			t.Fatalf("got %+v, %v", plan, err)
		}
		conditions = append(conditions, plan.Assumptions...)
	}
	if len(conditions) != 2 || conditions[0] != conditions[1] {
		t.Errorf("got %q", conditions)
	}
}

func TestAdopt(t *testing.T) {
	a, b := sum("a"), sum("b")
	version := func(nodes ...string) Version { return Version{described(0, nodes...), true} }
	ab, ba := version(a, b), version(b, a)
	for name, c := range map[string]struct {
		nodes    []string
		versions []Version
		stuck    bool
		want     string // the version, the edges, and whether it departs
	}{
		"new sizes":           {[]string{sum("a", `"shape": [null]`), b}, []Version{ab}, false, "0 [] false"},
		"another order":       {[]string{b, a}, []Version{ab}, false, "0 [[a b]] true"},
		"its own order first": {[]string{b, a}, []Version{ab, ba}, false, "1 [] true"},
		"not movable":         {[]string{b, a}, []Version{ab}, true, "-1 [] true"},
		"a forced order":      {[]string{b, sum("a", `"after": ["b"]`)}, []Version{ab}, false, "-1 [] true"},
		"fewer collectives":   {[]string{a}, []Version{ab}, false, "-1 [] false"},
		"more collectives":    {[]string{a, b, sum("c")}, []Version{ab}, false, "-1 [] false"},
		"another piece":       {[]string{a, b}, []Version{{Graph: ab.Graph}}, false, "-1 [] false"},
		"an opaque call": {
			[]string{b, sum("a", `"opaque": {"f": [1, 1]}`)},
			[]Version{version(sum("a", `"opaque": {"f": [0, 1]}`), b)}, false, "-1 [] true",
		},
		"a batch that was apart": {
			[]string{transfer("p", "send", 1, `, "batch": "p"`), transfer("p[1]", "recv", 1, `, "batch": "p"`), a},
			[]Version{version(transfer("out", "send", 1, ""), a, transfer("in", "recv", 1, ""))}, false, "-1 [] true",
		},
	} {
		got, err := Adopt(Recompile{described(0, c.nodes...), c.versions, !c.stuck})
		if err != nil {
			t.Fatal(err)
		}
		taken := -1
		if got.Version != nil {
			taken = *got.Version
		}
		if fmt.Sprint(taken, got.Edges, got.Departs) != c.want || len(got.Names) != len(c.nodes) || !got.AnySize {
			t.Errorf("%s: got %d of %+v", name, taken, got)
		}
	}
}
