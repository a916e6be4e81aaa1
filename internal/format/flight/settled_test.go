package flight

import (
	"encoding/json"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/schedule"
)

// tamper changes what a rank recorded of calls that finished, as a simulated run cannot.
func tamper(r *rand.Rand, f *format.File) {
	var dump struct {
		Version string   `json:"version"`
		Config  object   `json:"pg_config"`
		Status  object   `json:"pg_status"`
		Entries []object `json:"entries"`
	}
	if err := json.Unmarshal(f.Data, &dump); err != nil || len(dump.Entries) < 2 {
		return
	}
	switch all, i := dump.Entries, r.IntN(len(dump.Entries)-1); r.IntN(5) {
	case 0:
		all[i]["input_sizes"] = [][]int{{7}}
	case 1:
		all[i]["input_dtypes"] = []string{"Float"}
	case 2:
		dump.Entries = slices.Delete(all, i, i+1)
	default:
		all[i], all[i+1] = all[i+1], all[i]
		all[i]["record_id"], all[i+1]["record_id"] = all[i+1]["record_id"], all[i]["record_id"]
	}
	f.Data, _ = json.Marshal(dump)
}

func TestSkippingSettledCallsChangesNoReport(t *testing.T) {
	kinds := []string{"", "", "", "the CPU stalls", "the process dies", "the GPU fails", "a size differs"}
	seen, all, kept := map[schedule.Verdict]int{}, 0, 0
	for seed := range uint64(2 * *jobs) {
		r := rand.New(rand.NewPCG(seed, 23))
		j := newSimJob(r)
		if h := harms[kinds[r.IntN(len(kinds))]]; h != nil {
			breakRanks(r, j, h)
		}
		j.run()
		files := j.dumps(randomCut(r))
		for range r.IntN(4) {
			tamper(r, &files[r.IntN(len(files))])
		}
		common := new(sync.Map)
		var reports [2]*schedule.Report
		for i, nodes := range []*int{&all, &kept} {
			for k := 0; i == 1 && k < len(files); k++ {
				files[k].Common = common
			}
			doc, err := read(files, format.Options{SkipSettled: i == 1})
			if err == nil {
				reports[i], err = schedule.Verify(doc.Graph, schedule.Options{})
			}
			if err != nil {
				t.Fatal(err)
			}
			*nodes += doc.Graph.Len()
		}
		seen[reports[0].Verdict]++
		if want, got := spelled(reports[0]), spelled(reports[1]); got != want {
			t.Fatalf("seed %d: got\n%s\nwant\n%s", seed, got, want)
		}
	}
	if len(seen) < 4 || kept > all/2 {
		t.Errorf("the jobs are too tame: %v, and %d calls of %d kept", seen, kept, all)
	}
}

// spelled leaves out which cycle a note shows, where the calls finished in spite of many.
func spelled(r *schedule.Report) string {
	for i, note := range r.Notes {
		r.Notes[i], _, _ = strings.Cut(note, "\n")
	}
	data, _ := json.MarshalIndent(r, "", " ")
	return string(data)
}
