package program_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/program"
	"github.com/lockstep-sched/lockstep/tensor"
)

func wantFaults(t *testing.T, p *program.Program, want ...program.FaultKind) {
	t.Helper()
	var got []program.FaultKind
	for _, f := range p.Faults {
		got = append(got, f.Kind)
	}
	if !slices.Equal(got, want) {
		t.Errorf("got the faults %v, want %v", got, want)
	}
}

func TestRulesOfMatching(t *testing.T) {
	for name, c := range map[string]struct {
		ops     string // each is a label, and then any key after "="
		chained bool
		want    string
		rule    program.Rule
		faults  []program.FaultKind
	}{
		"keys come before names": {ops: "0:a=1 0:b=2 1:a=2 1:b=1", want: "0:a+1:b 0:b+1:a", rule: program.ByKey},
		"names come before order": {
			ops: "0:a 0:b 1:b 1:a", chained: true, want: "0:a+1:a 0:b+1:b", rule: program.ByName,
		},
		"names lose a rank's scope": {
			ops: "0:d0/a 0:d0/b 1:d1/b 1:d1/a", want: "0:d0/a+1:d1/a 0:d0/b+1:d1/b", rule: program.ByName,
		},
		"a key that one rank lacks": {ops: "0:a=1 0:b=2 1:b 1:a", want: "0:a+1:a 0:b+1:b", rule: program.ByName},
		"a forced order": {
			ops: "0:a 0:b 1:d 1:c", chained: true, want: "0:a+1:d 0:b+1:c", rule: program.ByOrder,
		},
		"never the listing": {
			ops: "0:a 0:b 1:c 1:d", want: "0:a 0:b 1:c 1:d", faults: []program.FaultKind{program.Ambiguous},
		},
		"a missing member": {
			ops: "0:a=1 0:b=2 1:a=1", want: "0:a+1:a 0:b", rule: program.ByKey,
			faults: []program.FaultKind{program.Missing},
		},
		"a key used twice": {
			ops: "0:a=1 0:b=1 1:a=1", want: "0:a+0:b+1:a", faults: []program.FaultKind{program.Duplicate},
		},
		"a rank outside the group": {
			ops: "0:a=1 1:a=1 2:a=1", want: "0:a+1:a+2:a", faults: []program.FaultKind{program.Outsider},
		},
	} {
		t.Run(name, func(t *testing.T) {
			d, last := newDraft(t), map[byte][]string{}
			for op := range strings.FieldsSeq(c.ops) {
				label, key, _ := strings.Cut(op, "=")
				d.add(label, sum(key), last[label[0]]...)
				if c.chained {
					last[label[0]] = []string{label}
				}
			}
			p := d.lower()
			equal(t, "instances", instances(p), c.want)
			equal(t, "the rule", p.Rules[0], c.rule)
			wantFaults(t, p, c.faults...)
		})
	}
}

func TestWeakEdgesGiveNoOrderToMatchBy(t *testing.T) {
	d := newDraft(t)
	d.AddEdge(d.add("0:a", sum("")), d.add("0:b", sum("")), graph.Recorded)
	d.AddEdge(d.add("1:c", sum("")), d.add("1:d", sum("")), graph.Weak)
	wantFaults(t, d.lower(), program.Ambiguous)
}

func TestKeysMatchWithinAChannel(t *testing.T) {
	d := newDraft(t)
	for _, rank := range []string{"0", "1"} {
		peer := int('1' - rank[0])
		d.add(rank+":sum", sum("k"))
		d.add(rank+":other", in(second, sum("k")))
		d.add(rank+":out", graph.Op{Kind: graph.Send, Peer: peer, Key: "k"})
		d.add(rank+":in", graph.Op{Kind: graph.Recv, Peer: peer, Key: "k"})
	}
	d.add("1:unsent", graph.Op{Kind: graph.Recv, Key: "j"})
	p := d.lower()
	equal(t, "instances", instances(p), "0:in+1:out 0:other+1:other 0:out+1:in 0:sum+1:sum 1:unsent")
	wantFaults(t, p, program.Missing)
	if absent := p.Absent(p.Faults[0].Instance); !slices.Equal(absent, []int{0}) {
		t.Errorf("got the absent ranks %v", absent)
	}
}

// The ops are named differently, so only the call tells the two uses of a key apart.
func TestAKeyInAFunctionMatchesByItsCall(t *testing.T) {
	d := newDraft(t)
	for _, op := range []string{"0:a f", "0:b g", "1:c g", "1:d f"} {
		label, call, _ := strings.Cut(op, " ")
		d.scope = d.AddScope(graph.Scope{Name: call})
		d.add(label, in(second, sum("k")))
	}
	p := d.lower()
	equal(t, "instances", instances(p), "0:a+1:d 0:b+1:c")
	wantFaults(t, p)
}

func TestMembersAreCompared(t *testing.T) {
	base := graph.Op{Kind: graph.Reduce, Key: "k", DType: tensor.Float32, Shape: tensor.Shape{2, 3}, Reduce: tensor.Sum}
	base.Attrs = "mode=1"
	for _, c := range []struct {
		change  func(*graph.Op)
		want    string
		unsized int
	}{
		{func(op *graph.Op) { op.Shape = tensor.Shape{6} }, "", 0},
		{func(op *graph.Op) { op.Shape = tensor.Shape{-1} }, "", 1},
		{func(op *graph.Op) { op.Reduce, op.Attrs, op.Root = "", "", graph.NoRank }, "", 0},
		{func(op *graph.Op) { op.Root = graph.OtherRank }, "", 0},
		{func(op *graph.Op) { op.Kind = graph.Gather }, "kind", 0},
		{func(op *graph.Op) { op.Shape, op.DType = tensor.Shape{7}, tensor.Int8 }, "size type", 0},
		{func(op *graph.Op) { op.Reduce, op.Attrs = tensor.Max, "mode=2" }, "attributes reduction", 0},
		{func(op *graph.Op) { op.Root = 1 }, "root", 0},
	} {
		d, other := newDraft(t), base
		c.change(&other)
		d.add("0:a", base)
		d.add("1:a", other)
		p := d.lower()
		differences, _ := p.Compare(0)
		if sorted(differences) != c.want || (len(p.Faults) > 0) != (c.want != "") || p.Unsized != c.unsized {
			t.Errorf("%+v: got %q, the faults %v and %d unsized", other, differences, p.Faults, p.Unsized)
		}
	}
}

func TestInstancesCompareByKeyAndByDepth(t *testing.T) {
	d := newDraft(t)
	d.SetTraits(graph.Traits{SPMD: true})
	d.add("0:b", in(second, sum("10")))
	d.add("0:a", sum("10"))
	d.add("0:d", sum("9"), "0:a")
	p := d.lower()
	order := func(compare func(i, j program.InstanceID) int) (names string) {
		for _, i := range slices.SortedFunc(slices.Values([]program.InstanceID{0, 1, 2}), compare) {
			names += p.Graph.Name(p.Ops[p.LowestMember(i)].Node)
		}
		return names
	}
	equal(t, "by key, then group", order(p.ByKey), "dba")
	equal(t, "by depth", order(p.ByDepth()), "bad")
}
