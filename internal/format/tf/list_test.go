package tf

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/format/tf/pb"
	"github.com/lockstep-sched/lockstep/schedule"
)

// contents lists a body's nodes, their inputs and its control outputs, a line each.
func contents(b *body) (lines []string) {
	for v := range b.len() {
		lines = append(lines, nodeContents(b.def(v))...)
	}
	for key, node := range b.controlRets {
		lines = append(lines, "output "+key+" "+node)
	}
	return lines
}

func nodeContents(node []byte) []string {
	name := string(pb.Get(node, pb.NodeName))
	lines := []string{"node " + name + " " + string(pb.Get(node, pb.NodeOp))}
	for field := pb.Read(node); field.Next(); {
		if field.Num == pb.NodeInput {
			lines = append(lines, "input "+name+" "+field.Text())
		}
	}
	return lines
}

func (l *bodyListing) contents() (lines []string) {
	if l == nil {
		return nil
	}
	for _, node := range l.Nodes {
		lines = append(lines, nodeContents(node)...)
	}
	for name, sources := range l.ControlInputs {
		for _, source := range sources {
			lines = append(lines, "input "+name+" ^"+source)
		}
	}
	for key, node := range l.ControlOutputs {
		lines = append(lines, "output "+key+" "+node)
	}
	return lines
}

func TestListingHoldsWhatTheFileGains(t *testing.T) {
	bodies := func(content string) []*body {
		f, err := scanFile(format.File{Data: []byte(content)}, 0, nil)
		check(t, err)
		return append(f.modules[0].functions, f.modules[0].top)
	}
	gained := map[string]bool{}
	for _, before := range []string{
		fixture(t, "multi_device.pb")[0], fixture(t, "while_v1.pb")[0], fixture(t, "fn_while_overlap.rank0.pb")[0],
		nodes("x Placeholder; p Placeholder; s Switch x p T=DT_FLOAT; a sum1 s:1; m Merge a s; b sum2 x"),
		library("f", "u", "a:data:0", "a sum1 u; b sum2 u; n Neg b:data:0") +
			nodes("x Placeholder; c StatefulPartitionedCall x f=&f; d sum3 x"),
	} {
		doc, err := parse(format.Options{}, before)
		check(t, err)
		plan, err := schedule.Serialize(doc.Graph, schedule.Options{Policy: schedule.Key, Whole: true})
		check(t, err)
		edits, err := doc.Edits(plan.Patch)
		check(t, err)
		data, err := doc.Additions(plan.Patch)
		check(t, err)
		var listed listing
		check(t, json.Unmarshal(data, &listed))
		listed.Functions[""] = listed.Graph
		after := bodies(splice([]string{before}, edits)[0])
		for i, b := range bodies(before) {
			added := listed.Functions[b.funcName].contents()
			got := slices.Sorted(slices.Values(append(contents(b), added...)))
			if want := slices.Sorted(slices.Values(contents(after[i]))); !slices.Equal(got, want) {
				t.Errorf("with its additions, %q holds\n%q, but in the rewritten file\n%q", b.funcName, got, want)
			}
			for _, line := range added {
				gained[strings.Fields(line)[0]] = true
			}
		}
	}
	if len(gained) != 3 {
		t.Errorf("the graphs should gain a node, an input and an output between them, and gained %v", gained)
	}
}

func TestListingNeedsOneGraph(t *testing.T) {
	doc, err := parse(format.Options{}, fixture(t, "fn_if.rank?.pb")...)
	check(t, err)
	if _, err := doc.Additions(nil); err == nil || !strings.Contains(err.Error(), "one file") {
		t.Errorf("got %v", err)
	}
}
