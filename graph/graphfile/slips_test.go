package graphfile

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/internal/format/formattest"
	"github.com/lockstep-sched/lockstep/schedule"
)

// These tests write each job in JSON and in DOT, which must get one verdict.

// inDOT turns the members of a JSON object into attributes.
func inDOT(t *testing.T, members string) string {
	t.Helper()
	var fields map[string]json.RawMessage
	if err := json.Unmarshal([]byte("{"+members+"}"), &fields); err != nil {
		t.Fatal(err)
	}
	var attrs []string
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		value := strings.NewReplacer(`"`, "", "[", "", "]", "", "null", "?").Replace(string(fields[key]))
		attrs = append(attrs, fmt.Sprintf("%s=%q", strings.Replace(" "+key, " shape", "dims", 1), value))
	}
	return strings.Join(attrs, "; ")
}

// wantInBoth checks a job of two ranks, given the members of its file and those of the
// nodes of each rank. It is SPMD if only one rank's are given.
func wantInBoth(t *testing.T, want schedule.Verdict, mention, top string, ranks ...[]string) {
	t.Helper()
	var jsons, dots []File
	for rank, nodes := range ranks {
		var objects []string
		statements := inDOT(t, top)
		for i, members := range nodes {
			objects = append(objects, fmt.Sprintf(`{"name": "n%d", %s}`, i, members))
			statements += fmt.Sprintf("\nn%d [%s]", i, inDOT(t, members))
		}
		name, more := fmt.Sprint("rank", rank), strings.TrimPrefix(top+",", ",")
		jsons = append(jsons, File{name, fmt.Appendf(nil, `{"lockstep": 1, %s "groups": {"w": [0, 1]}, "nodes": [%s]}`,
			more, strings.Join(objects, ","))})
		dots = append(dots, File{name, fmt.Appendf(nil, `digraph { "group.w"="0,1"; %s }`, statements)})
	}
	for _, files := range [][]File{jsons, dots} {
		t.Run(string(files[0].Data), func(t *testing.T) {
			set, err := Options{}.Join(files...)
			if err != nil {
				t.Fatal(err)
			}
			formattest.Verdict(t, set.Graph(), want, mention)
		})
	}
}

const allReduce = `"op": "allreduce", "group": "w"`

func TestComputeThatMayCommunicate(t *testing.T) {
	for op := range strings.FieldsSeq(`Broadcast broadcast_ Reduce global_barrier monitored_barrier send_forward
		recv_backward SendTensor broadcast_object_list`) {
		wantInBoth(t, schedule.Unknown, op, "", []string{allReduce, `"op": "` + op + `"`})
	}
	for field, value := range map[string]string{
		"to_rank": "1", "from_rank": "1", "targetRank": `"next"`, "dst": "[1]", "src": `"rank1"`, "to": "1",
		"source": "1", "groups": `["w"]`, "group_key": "1", "group_id": "0", "group_size": "2", "tp_group": `"w"`,
		"kind": `"all-reduce"`, "target": `"all_reduce"`,
	} {
		push := fmt.Sprintf(`"op": "Push", %q: %s`, field, value)
		wantInBoth(t, schedule.Unknown, field, "", []string{allReduce, push})
	}
	wantInBoth(t, schedule.Unknown, "kind", "", []string{allReduce, `"op": "compute", "kind": "all-reduce"`})
	onRanks := []string{allReduce, `"op": "Sync", "ranks": [0, 1]`}
	wantInBoth(t, schedule.Unknown, "ranks", "", onRanks, onRanks)
}

func TestOrdinaryCompute(t *testing.T) {
	for _, members := range []string{
		`"op": "SmallReduce"`, `"op": "CallReduceFn"`, `"op": "BroadcastTo"`, `"op": "optimization_barrier"`,
		`"op": "Cast", "to": 1`, `"op": "Slice", "from": 0, "to": 4`, `"op": "ReduceSum", "reduce": "sum"`,
		`"op": "GroupNorm", "num_groups": 32, "group_size": 8`, `"op": "QuantLinear", "group_size": 128`,
		`"op": "Conv", "groups": 2, "feature_group_count": 2`, `"op": "Adam", "param_group": 0`,
		`"op": "Attention", "src_len": 128, "kv_lora_rank": 512, "root_dir": "/data", "target": "attn"`,
	} {
		wantInBoth(t, schedule.Safe, "", "", []string{allReduce, members})
	}
}

func TestRankOfANode(t *testing.T) {
	for _, field := range []string{"on_rank", "rank_id", "onlyRank", "local_rank"} {
		wantInBoth(t, schedule.Unknown, field, "", []string{allReduce + `, "` + field + `": 0`})
	}
	on := func(fields string) []string { return []string{allReduce + ", " + fields} }
	wantInBoth(t, schedule.Unknown, "rank_id", "", on(`"rank_id": 0`), on(`"rank_id": 0`))
	wantInBoth(t, schedule.Safe, "", "", on(`"rank_id": 0, "local_rank": 0`), on(`"rank_id": 1, "local_rank": 0`))
}

func TestSizeOfTheJob(t *testing.T) {
	wantInBoth(t, schedule.Unknown, "is 8, but the job as read has 2 ranks", `"world_size": 8`, []string{allReduce})
	wantInBoth(t, schedule.Safe, "", `"world_size": 2`, []string{allReduce})
}

func TestMembersThatDisagreeInAnIgnoredField(t *testing.T) {
	check := func(want schedule.Verdict, op, field, one, other string) {
		t.Helper()
		with := func(value string) []string { return []string{fmt.Sprintf("%s, %q: %s", op, field, value)} }
		mention := map[bool]string{true: `"` + field + `" was ignored, but is`}[want != schedule.Safe]
		wantInBoth(t, want, mention, "", with(one), with(other))
	}
	for field, values := range map[string][3]string{ // the first two mean the same
		"tensor_shape": {"[2, 2]", "[4]", "[8]"}, "num_elements": {"4", "4", "8"}, "bytes": {"16", "16", "32"},
		"elem_type": {`"float32"`, `"fp32"`, `"half"`}, "precision": {`"bf16"`, `"bf16"`, `"f16"`},
		"merge_op": {`"Add"`, `"sum"`, `"Max"`}, "reduce_type": {`"avg"`, `"mean"`, `"sum"`},
	} {
		check(schedule.Safe, allReduce, field, values[0], values[1])
		check(schedule.Unknown, allReduce, field, values[0], values[2])
	}
	check(schedule.Unknown, `"op": "broadcast", "group": "w", "root": 0`, "src", "0", "1")
	check(schedule.Safe, `"op": "reduce", "group": "w", "root": 0`, "output_shape", "[4]", "[0]")
	for _, field := range []string{"device", "time", "peak_bytes", "call_count", "id"} {
		check(schedule.Safe, allReduce, field, "1", "2")
	}
	check(schedule.Safe, allReduce, "label", `"sum"`, `"max"`)
	wantInBoth(t, schedule.Unknown, `may stand for "shape"`, "",
		[]string{allReduce + `, "shape": [4]`}, []string{allReduce + `, "tensor_shape": [8]`})
}
