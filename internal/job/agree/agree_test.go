package agree_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/graph/graphfile"
	"github.com/lockstep-sched/lockstep/internal/job/agree"
	"github.com/lockstep-sched/lockstep/internal/report"
	"github.com/lockstep-sched/lockstep/schedule"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func rewritten(set *graphfile.Set, file int, plan *schedule.Plan) []byte {
	var out bytes.Buffer
	if err := set.Rewrite(&out, file, plan.Patch); err != nil {
		panic(err)
	}
	return out.Bytes()
}

// Ranks that each hold one file end up with what one command writes for all.
func TestFilesMatchOneCommand(t *testing.T) {
	firsts := must(filepath.Glob("../../../testdata/tf/*.rank0.*"))
	if len(firsts) == 0 {
		t.Fatal("found no fixtures")
	}
	for _, first := range firsts {
		paths := []string{first, strings.Replace(first, "rank0", "rank1", 1)}
		all := must(graphfile.Read(paths...))
		want, refusal := schedule.Serialize(all.Graph(), schedule.Options{})
		var summaries [][]byte
		for _, path := range paths {
			file := graphfile.File{Name: path, Data: must(os.ReadFile(path))}
			summaries = append(summaries, must(agree.SummarizeFile(file, graphfile.Options{})))
		}
		for rank, data := range must(agree.Plan(summaries, schedule.Options{})) {
			answer, err := agree.Open(data)
			if fmt.Sprint(err) != fmt.Sprint(refusal) {
				t.Errorf("%s: got %v, want %v", paths[rank], err, refusal)
			} else if own := must(graphfile.Read(paths[rank])); err == nil &&
				!bytes.Equal(rewritten(own, 0, must(answer.Bind(own))), rewritten(all, rank, want)) {
				t.Errorf("%s is rewritten differently", paths[rank])
			}
		}
	}
}

func TestAnAnswerFitsOnlyItsOwnFile(t *testing.T) {
	const nodes = `{"lockstep":1,"groups":{"world":[0,1]},
		"nodes":[{"name":"a","op":"barrier","group":"world"},{"name":"b","op":"barrier","group":"world"}]}`
	summary := must(agree.SummarizeFile(graphfile.File{Name: "job.json", Data: []byte(nodes)}, graphfile.Options{}))
	answer := must(agree.Open(must(agree.Plan([][]byte{summary, summary}, schedule.Options{}))[1]))
	plan := must(answer.Bind(must(graphfile.Parse("job.json", []byte(nodes)))))
	if len(plan.Patch) != 1 || strings.Contains(fmt.Sprint(plan.Warnings), "same graph") {
		t.Errorf("got %v and %q, want one edge and no doubt that the ranks agree", plan.Patch, plan.Warnings)
	}
	if _, err := answer.Bind(must(graphfile.Parse("job.json", []byte(nodes+" ")))); err == nil {
		t.Error("a file that has changed took the answer")
	}
}

func TestRanksThatShowedNoGraphAreStillInDoubt(t *testing.T) {
	const nodes = `{"lockstep":1,"groups":{"world":[0,1,2]},
		"ranks":[{"rank":0,"nodes":[{"name":"a","op":"barrier","group":"world"}]}]}`
	summary := must(agree.SummarizeFile(graphfile.File{Name: "job.json", Data: []byte(nodes)}, graphfile.Options{}))
	for size, want := range map[int]int{2: 1, 3: 0, 8: 0} {
		job := must(agree.Join(slices.Repeat([][]byte{summary}, size), schedule.Wave))
		if got := must(job.Serialize(schedule.Options{})).Warnings; len(got) != want {
			t.Errorf("%d ranks of 3: got %q, want %d warnings", size, got, want)
		}
	}
}

func TestGraphsWithScopesJoin(t *testing.T) {
	for _, name := range []string{"fn_if", "fn_while", "fn_twice"} {
		paths := []string{"../../../testdata/tf/" + name + ".rank0.pb", "../../../testdata/tf/" + name + ".rank1.pb"}
		want := must(schedule.Serialize(must(graphfile.Read(paths...)).Graph(), schedule.Options{}))
		var summaries [][]byte
		for _, path := range paths {
			summaries = append(summaries,
				must(agree.SummarizeGraph(must(graphfile.Read(path)).Graph(), report.Library)))
		}
		for rank, data := range must(agree.Plan(summaries, schedule.Options{})) {
			if got := must(agree.Open(data)).Plan; got.Digest != want.Digest || 2*len(got.Patch) != len(want.Patch) {
				t.Errorf("%s: got %+v, want half of %+v", paths[rank], got, want)
			}
		}
	}
}
