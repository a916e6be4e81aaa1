package format

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/report"
)

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(report.Command.Explain(err), want) || strings.Contains(err.Error(), "--") {
		t.Errorf("got %v, want %q", err, want)
	}
}

func TestTargets(t *testing.T) {
	ids := map[string][]graph.NodeID{"tower/loss": {0, 2}, "train": {1}}
	find, files := func(name string) []graph.NodeID { return ids[name] }, []File{{Name: "g"}}
	targets := NewTargets(Options{Targets: [][]string{{"tower/loss", "train"}, {"other"}}})
	if got := fmt.Sprint(targets.Steps(find)); got != "[{tower/loss,train [0 2 1]}]" {
		t.Errorf("got %s", got)
	}
	wantError(t, targets.Check(files, maps.Keys(ids)), `unknown target "other": no node of g has that name`)
	targets.Steps(func(string) []graph.NodeID { return []graph.NodeID{3} })
	if err := targets.Check(files, nil); err != nil {
		t.Errorf("another part of the input has it, but got %v", err)
	}
	for target, meant := range map[string]string{"trainn": "train", "train:12": "train", "loss:0": "tower/loss"} {
		err := AddSteps(new(graph.Builder), files, Options{Targets: [][]string{{target}}}, find, maps.Keys(ids))
		wantError(t, err, fmt.Sprintf("did you mean %q?", meant))
	}
}

func TestMembers(t *testing.T) {
	m := NewMembers(Options{Groups: map[string][]int{"tp": {0, 2}, "dp": {1, 3}}})
	at := func(line int) graph.Pos { return graph.Pos{File: "f", Line: line} }
	wantError(t, m.Declare("tp", at(1), []int{0, 1}), "has ranks 0-1, but the options give it ranks 0, 2\nCorrect")
	if m.Declare("tp", at(2), []int{2, 0}) != nil || m.Declare("tp", at(3), []int{0, 2}) != nil {
		t.Error("the order of members must not count")
	}
	wantError(t, m.Declare("tp", at(4), nil), `f:4: group "tp" has no ranks here, but ranks 0, 2 at f:2`)
	m.Record("dp", []int{0})
	if ranks, known := m.Of("dp"); !known || !slices.Equal(ranks, []int{1, 3}) {
		t.Errorf("the options must overrule a log, but got %v", ranks)
	}
	if _, known := m.Of("ttp"); known || len(m.Names()) != 3 {
		t.Errorf("got %v, among %v", known, m.Names())
	}
	wantError(t, m.Unknown("ttp", "groups", &graph.Node{Name: "a", Pos: at(5)}),
		"did you mean \"tp\"?\nList them in \"groups\", or with --group ttp=RANKS.")

	var notes Notes
	for _, whole := range [][]int{{1, 0, 2}, {5}, {2, 0}} {
		if err := m.NoteGap(&notes, whole); err != nil {
			t.Errorf("%v: %v", whole, err)
		}
	}
	wantError(t, m.NoteGap(&notes, []int{0, 1, 5}), "has ranks 0-1, 5, but lacks rank 2 and 2 others")
	if got := annotated(t, &notes, 0); len(got) != 1 || got[0].Kind != graph.Doubt {
		t.Errorf("got %v", got)
	}
}
