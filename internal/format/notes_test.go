package format

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/report"
)

// annotated returns the notes as a graph of that many nodes gets them.
func annotated(t *testing.T, ns *Notes, nodes int) []graph.Note {
	t.Helper()
	var b graph.Builder
	for i := range nodes {
		b.Add(graph.Node{Name: fmt.Sprint("n", i)})
	}
	ns.Annotate(&b)
	g, err := b.Build()
	if err != nil {
		t.Fatal(err)
	}
	return g.Notes()
}

func TestEqualCausesShareANote(t *testing.T) {
	var ns Notes
	for id := range graph.NodeID(3) {
		ns.Add(nil, id)
		ns.Add(finding.MembersGuessed{Group: "g", Members: []int{0, 1}})
		ns.AddOnNode(id, &graph.Node{Name: fmt.Sprint("n", id), Pos: graph.Pos{File: "f", Line: 1}},
			finding.OpMayCommunicate{Type: "psum"})
	}
	// This one concerns every step, which the nodes of the others must not narrow.
	ns.Add(finding.OpMayCommunicate{Type: "psum"})
	notes := annotated(t, &ns, 3)
	if len(notes) != 3 || len(notes[1].Nodes) != 3 || len(notes[2].Nodes) != 0 {
		t.Fatalf("got %+v", notes)
	}
	frozen := report.Command.Freeze(notes[1])
	if frozen.Code != "op-may-communicate" || !strings.HasPrefix(frozen.Text, `f:1: node n0 and 2 others: op "psum"`) {
		t.Errorf("got %+v", frozen)
	}
	if evidence := report.Evidence(finding.FromNote(notes[1])); evidence["type"] != "psum" || evidence["count"] != 3 {
		t.Errorf("got %v", evidence)
	}
	if !ns.Has(finding.Doubt) || ns.Has(finding.Mismatch) {
		t.Error("Has is wrong")
	}
}

func TestManyCausesKeepAllTheirNodes(t *testing.T) {
	const n = 2 * maxEvidence
	var ns Notes
	for id := range graph.NodeID(n) {
		ns.Add(finding.KeyReused{Key: fmt.Sprint(id), Ops: []finding.Side{{Ranks: []int{int(id)}}}}, id)
	}
	ns.Add(finding.OutsidersUnseen{Group: "g"})
	notes := annotated(t, &ns, n)
	if len(notes) != maxApart+1 {
		t.Fatalf("got %d notes", len(notes))
	}
	last, rest := notes[maxApart-1], n-maxApart+1
	several := last.Cause.(finding.Several)
	if last.Kind != graph.Mismatch || len(last.Nodes) != rest || len(several.Suspects()) != rest ||
		len(several.Findings) != maxEvidence || !slices.Contains(last.Nodes, n-1) {
		t.Errorf("got %d nodes, %d suspects and %d findings",
			len(last.Nodes), len(several.Accused), len(several.Findings))
	}
	if got := report.Command.Line(several); !strings.Contains(got, fmt.Sprintf("(and %d more like this)\n", rest-1)) {
		t.Errorf("got %q", got)
	}
}
