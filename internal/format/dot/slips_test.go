package dot

import (
	"fmt"
	"slices"
	"testing"

	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/format/formattest"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/schedule"
)

func TestSlips(t *testing.T) {
	// Each follows "a [op=allreduce]". Those with no mention are safe.
	for statements, mention := range map[string]string{
		"b [kind=allreduce]":         `kind "allreduce"`,
		"b [kind=barrier]":           `g.dot:1: node b: it has kind "barrier"`,
		"b [op=x, kind=AllReduce]":   `kind "AllReduce"`,
		"b [Op=allgather]":           `Op "allgather"`,
		"b [opp=send]":               `opp "send"`,
		"b [type=broadcast]":         `type "broadcast"`,
		"b [label=allreduce]":        `label "allreduce"`,
		"a -> all_reduce_2":          "named like a collective",
		"b [type=psum, op=compute]":  `type "psum"`,
		"b [op=ncclAllReduce]":       "named like a collective",
		"b [op=Broadcast]":           `looks like "broadcast"`,
		"b [op=receive]":             `looks like "recv"`,
		"b [op=push, peer=1]":        `"peer"`,
		"b [op=sync, group=tp]":      `"group"`,
		"b [group=world]":            `"group"`,
		"b [root=0]":                 `"root"`,
		`b [pairs="0,1"]`:            `"pairs"`,
		"b [op=compute, peer=1]":     `"peer"`,
		"a [shpae=8]":                `may stand for "shape"`,
		"a [dim=8]":                  `may stand for "shape"`,
		"a [gruop=tp]":               `may stand for "group"`,
		"a [comm=tp]":                `may stand for "group"`,
		"a [rnak=1]":                 `may stand for "rank"`,
		"a [type=float32]":           `may stand for "dtype"`,
		`a [ranks="0"]`:              `"ranks" was ignored`,
		"b [after=a]":                "write an edge",
		"node [redcue=max]; b":       `"redcue"`,
		`b ["group.world"="0,1,2"]`:  "members on the graph",
		"subgraph { op=barrier; b }": "write node [op=...]",
		`"groups.world"="0,1,2"`:     `may stand for "group.world"`,
		"world_size=4":               `"world_size" was ignored`,
		`"group.world"=4`:            "list the ranks from 0 to 3",
		`"group.world"="0;1"`:        "is alone in it",
		"a -> b [style=invis]":       "edge a -> b: it is invisible",
		"edge [dir=back]; a -> b":    `dir "back"`,
		"a -> b [knid=weak]":         `may stand for "kind"`,
		"a -> b [op=send]":           "only a node can communicate",

		"b [label=allreduce, op=compute]; a [label=allreduce]":                                           "",
		`after_allreduce [label="after the allreduce"]`:                                                  "",
		"b [group=left, root=true]; end [op=end]":                                                        "",
		"b [op=Conv, group=2, dim=1, type=layer]":                                                        "",
		"node [group=world, root=0]; b; c [op=compute]":                                                  "",
		"rankdir=LR; ranksep=2; nodesep=1; size=8; dim=2; root=a; {rank=same; a; b}":                     "",
		`a [color=red, style=filled, pos="1,2", pin=true, sides=5, width=2, xlabel=x, tooltip=t, id=n1]`: "",
		`a -> b [style=dashed, label=grad, weight=2, key=1, constraint=false, dir=forward]`:              "",
		"a -> b [style=invis, kind=control]":                                                             "",
	} {
		t.Run(statements, func(t *testing.T) {
			want := schedule.Unknown
			if mention == "" {
				want = schedule.Safe
			}
			g := mustRead(t, "digraph { a [op=allreduce]; "+statements+" }")
			formattest.Verdict(t, g, want, mention)
			formattest.Verdict(t, mustRead(t, draw(t, g)), want, mention)
		})
	}
}

func TestSpellingsAgree(t *testing.T) {
	g := mustRead(t, "digraph { a [op=allreduce, reduce=avg, dtype=bfloat16] }",
		"digraph { a [op=allreduce, reduce=MEAN, dtype=bf16] }")
	formattest.Verdict(t, g, schedule.Safe)
}

func TestDrawingsKeepCodes(t *testing.T) {
	g := mustRead(t, `digraph { "note.0"="remark: seen"; "note.1"="warning: old"; "note_code.0"="worth-knowing"
		a [op=allreduce]; b [op=psum, notes=0] }`)
	for range 2 {
		var got []string
		for _, note := range g.Notes() {
			got = append(got, fmt.Sprint(noteKinds[note.Kind], " ", finding.FromNote(note).Class().Code, note.Nodes))
		}
		want := []string{"remark worth-knowing[1]", "warning note[]", "assumption members-guessed[]"}
		if !slices.Equal(got[:3], want) || !slices.Contains(got, "doubt op-may-communicate[1]") {
			t.Errorf("got %q", got)
		}
		g = mustRead(t, draw(t, g))
	}
}

// A slip past the first few must still rule out safe in the step that runs it.
func TestLateSlipsStillCount(t *testing.T) {
	text := "digraph { a [op=allreduce]"
	for i := range 50 {
		text += fmt.Sprintf("; n%d [op=nccl%[1]d]", i)
	}
	files := []format.File{{Name: "g.dot", Data: []byte(text + "}")}}
	for target, want := range map[string]schedule.Verdict{"a": schedule.Safe, "n49": schedule.Unknown} {
		doc, err := read(files, format.Options{Targets: [][]string{{"a", target}}})
		if err != nil {
			t.Fatal(err)
		}
		formattest.Verdict(t, doc.Graph, want)
	}
}
