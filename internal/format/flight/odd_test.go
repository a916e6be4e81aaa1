package flight

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/schedule"
)

// oddDump returns a dump whose numbers repeat and go backwards, with any peers and in any groups.
func oddDump(r *rand.Rand, rank int, backend string) []byte {
	pick := func(words ...string) string { return words[r.IntN(len(words))] }
	entries, record, seqs := []object{}, r.IntN(4)/3, [3][2]int{}
	for range r.IntN(6) {
		g, kind, name := r.IntN(3), r.IntN(2), pick("all_reduce", "all_reduce", "broadcast", "coalesced")
		if kind == 1 {
			name = fmt.Sprintf(pick("send %d->%d", "recv %d<-%d"), rank, r.IntN(4))
		}
		seqs[g][kind] = max(0, seqs[g][kind]+[]int{1, 1, 1, 1, 1, 1, 0, 0, 2, -1}[r.IntN(10)])
		state := pick("completed", "scheduled", "scheduled", "started")
		e := object{
			"record_id": record, "pg_id": g, "process_group": []string{fmt.Sprint(g), pick("default_pg", "")},
			"collective_seq_id": seqs[g][0], "p2p_seq_id": seqs[g][1], "profiling_name": backend + name,
			"state": state, "retired": state == "completed",
		}
		if name != "coalesced" {
			e["input_sizes"] = [][]int{{1 + r.IntN(9)/8}}
		}
		entries, record = append(entries, e), record+1+r.IntN(9)/8
	}
	status := object{"last_enqueued_collective": r.IntN(3), "last_completed_collective": r.IntN(3)}
	data, _ := json.Marshal(object{
		"pg_config": object{"0": object{"ranks": "[0, 1, 2]"}, "1": object{"ranks": "[0, 1]"}},
		"pg_status": object{pick("0", "1", "7"): status}, "entries": entries,
	})
	return data
}

func TestOddDumpsGetAReport(t *testing.T) {
	for seed := range uint64(*jobs * 10) {
		r := rand.New(rand.NewPCG(seed, 20))
		files, backend := make([]format.File, 2+r.IntN(3)), []string{"nccl:", "nccl2:", "gloo:"}[r.IntN(3)]
		for rank := range files {
			files[rank] = format.File{Name: fmt.Sprint("rank_", rank), Rank: rank, Data: oddDump(r, rank, backend)}
		}
		func() {
			defer func() {
				if p := recover(); p != nil {
					t.Errorf("seed %d: %v", seed, p)
				}
			}()
			doc, err := read(files, format.Options{SkipSettled: seed%2 == 0})
			var report *schedule.Report
			if err == nil {
				report, err = schedule.Verify(doc.Graph, schedule.Options{})
			}
			if err != nil || report.String() == "" {
				t.Errorf("seed %d: %v", seed, err)
			}
		}()
	}
}
