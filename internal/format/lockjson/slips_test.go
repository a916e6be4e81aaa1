package lockjson

import (
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/format/formattest"
	"github.com/lockstep-sched/lockstep/schedule"
)

// wantDoubt checks that a text is safe if the mention is empty, and else unknown.
func wantDoubt(t *testing.T, mention string, texts ...string) {
	t.Helper()
	t.Run(texts[0], func(t *testing.T) {
		want := schedule.Unknown
		if mention == "" {
			want = schedule.Safe
		}
		formattest.Verdict(t, mustRead(t, format.Options{}, texts...), want, mention)
	})
}

func TestComputeThatMayCommunicate(t *testing.T) {
	for fields, mention := range map[string]string{
		`"op": "Push", "peer": 1`: `r0.json:2: node b: op "Push" was read as compute, but has a "peer"`,

		`"op": "Push", "pairs": [[0, 1]]`:          `"pairs"`,
		`"op": "Push", "dst": 1`:                   `"dst"`,
		`"op": "Share", "root_rank": 0`:            `"root_rank"`,
		`"op": "Share", "root": 0`:                 `"root"`,
		`"op": "Sync", "group": "typo"`:            `"group"`,
		`"op": "Sync", "group": [0, 1]`:            `"group"`,
		`"op": "Sync", "group": 3`:                 `"group"`,
		`"op": "Sync", "comm": "w"`:                `"comm"`,
		`"op": "Sync", "reduce": "sum"`:            `"reduce"`,
		`"op": "compute", "peer": 1`:               `"peer"`,
		`"op": "receive"`:                          `looks like "recv"`,
		`"op": "sned"`:                             `looks like "send"`,
		`"op": "Barrier"`:                          `looks like "barrier"`,
		`"op": "x", "kind": "barrier"`:             `kind "barrier"`,
		`"op": "compute", "kind": "barrier"`:       `kind "barrier"`,
		`"op": "x", "attrs": {"group": "w"}`:       `"attrs.group"`,
		`"op": "x", "args": [{"to": {"peer": 1}}]`: `"args.peer"`,
		`"op": "x", "meta": {"op": "all_reduce"}`:  `meta.op "all_reduce"`,

		`"op": "Conv", "attrs": {"group": 2, "shape": {"rank": 4}, "input": "x", "root": true}`: "",

		`"op": "x", "Type": "Broadcast"`:      `Type "Broadcast"`,
		`"op": "x", "gruop": "w"`:             `"gruop"`,
		`"op": "x", "deps": ["s"]`:            `"after"`,
		`"op": "x", "rank": 1`:                `"rank" was ignored`,
		`"op": "x", "ranks": [1]`:             `"ranks" was ignored`,
		`"op": "Loop", "body": [` + sum + `]`: `"body" was ignored`,

		`"op": "Conv2D", "group": 2, "groups": 2, "dims": [1], "size": 3`:            "",
		`"op": "ReduceSum", "kind": "reduce", "dim": 1, "keys": 2, "reduce": true`:   "",
		`"op": "end", "type": "marker", "peer": null, "src": "main.py", "patch": 16`: "",
	} {
		wantDoubt(t, mention, spmd(sum+`, {"name": "b", `+fields+`}`))
	}
	opts := format.Options{Ops: map[string]graph.Kind{"Push": graph.Compute}}
	formattest.Verdict(t, mustRead(t, opts, spmd(sum+`, {"name": "b", "op": "Push", "peer": 1}`)), schedule.Safe)
}

func TestFieldsOfAnOp(t *testing.T) {
	with := func(fields string) string { return spmd(strings.Replace(sum, "}", ", "+fields+"}", 1)) }
	for field, meant := range map[string]string{
		"shpae": "shape", "Shape": "shape", "shapes": "shape", "dims": "shape", "count": "shape", "d_type": "dtype",
		"dytpe": "dtype", "type": "dtype", "redcue": "reduce", "reduce_op": "reduce", "kye": "key", "aftr": "after",
		"asnyc": "async", "async_op": "async", "bacth": "batch", "depends_on": "after", "INPUTS": "inputs",
	} {
		wantDoubt(t, `"`+field+`" was ignored, but may stand for "`+meant+`"`, with(`"`+field+`": "float32"`))
	}
	for field := range strings.FieldsSeq(`comment note id label color layer stage scope stream device bytes time
		tag owner outputs source type kind meta cost share src`) {
		wantDoubt(t, "", with(`"`+field+`": "some"`))
	}
	wantDoubt(t, "", with(`"shape": [4], "size": 16, "dims": null`))
}

func TestFieldsOutsideNodes(t *testing.T) {
	top := func(field string) string { return strings.Replace(spmd(sum), "{", "{"+field+", ", 1) }
	entry := func(field string) string {
		return strings.Replace(oneRank(`"w": [0, 1]`, 0, sum), `"rank": 0`, `"rank": 0, `+field, 1)
	}
	other := oneRank(`"w": [0, 1]`, 1, sum)
	wantDoubt(t, `"edges" was ignored`, top(`"edges": [["s", "s"]]`))
	wantDoubt(t, `may stand for "groups"`, top(`"group": {"w": [0, 1, 2]}`))
	wantDoubt(t, `"more" was ignored`, top(`"more": [`+sum+`]`))
	wantDoubt(t, `"rank" was ignored`, top(`"rank": 1`))
	wantDoubt(t, `"rank" was ignored`, top(`"rank": 1`), spmd(sum))
	wantDoubt(t, "", top(`"rank": 0`), spmd(sum))
	wantDoubt(t, "", top(`"node": "host1", "name": "job", "world_size": 2, "edges": [], "notes": ["a"]`))
	wantDoubt(t, `"nranks" was ignored, and is 8`, top(`"config": {"nranks": 8}`))
	wantDoubt(t, `"groups" was ignored`, entry(`"groups": {"w": [0, 2]}`), other)
	wantDoubt(t, "", entry(`"node": "host1", "device": 0`), other)
	wantDoubt(t, "not the rank", strings.Replace(entry(`"x": 0`), `"name"`, `"rank": 1, "name"`, 1), other)
	wantDoubt(t, "", strings.Replace(entry(`"x": 0`), `"name"`, `"rank": 0, "name"`, 1), other)
}

func TestSizeForMembers(t *testing.T) {
	wantDoubt(t, "list the ranks from 0 to 7", strings.Replace(spmd(sum), "[0, 1]", "[8]", 1))
	wantDoubt(t, "", strings.Replace(spmd(sum), "[0, 1]", "[0]", 1))
}

func TestSpellingsAgree(t *testing.T) {
	rank := func(dtype, reduce string) string {
		return spmd(strings.Replace(sum, "}", `, "dtype": "`+dtype+`", "reduce": "`+reduce+`"}`, 1))
	}
	wantDoubt(t, "", rank("float32", "sum"), rank("torch.float32", "SUM"))
	g := mustRead(t, format.Options{}, rank("fp16", "sum"), rank("bf16", "SUM"))
	formattest.Verdict(t, g, schedule.Mismatch, "type")
}
