package record_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/format/formattest"
	"github.com/lockstep-sched/lockstep/internal/format/record"
	"github.com/lockstep-sched/lockstep/internal/format/record/recordtest"
	"github.com/lockstep-sched/lockstep/internal/model/live"
	"github.com/lockstep-sched/lockstep/schedule"
)

func tryRead(contents ...[]byte) (*format.Document, error) {
	var files []format.File
	for i, data := range contents {
		files = append(files, format.File{Name: fmt.Sprint("file", i), Data: data})
	}
	return record.Format.Read(files, format.Options{})
}

func read(t *testing.T, contents ...[]byte) *graph.Graph {
	t.Helper()
	doc, err := tryRead(contents...)
	if err != nil {
		t.Fatal(err)
	}
	return doc.Graph
}

func sized(n int) recordtest.Call {
	return recordtest.Call{OpFields: record.OpFields{Tensors: recordtest.Floats(n)}}
}

// job has two ranks, whose calls all differ from each other. Rank 1 makes the nth wrongly.
func job(calls, wrong int, segmentEvery [2]int) (files [2][][]byte) {
	j := recordtest.NewJob(2, false)
	for i := range calls {
		j.Now += time.Second
		for rank, p := range j.Ranks {
			if i == wrong && rank == 1 {
				p.Run(sized(1000))
			} else {
				p.Run(sized(i + 1))
			}
			if (i+1)%segmentEvery[rank] == 0 {
				p.NextSegment()
			}
		}
	}
	for rank, p := range j.Ranks {
		p.Exit(live.End{})
		files[rank] = p.Files()
	}
	return files
}

func TestAFileThatIsCutOffAnywhereIsNeitherSafeNorAtFault(t *testing.T) {
	files := job(3, -1, [2]int{9, 9})
	whole := files[1][0]
	formattest.Verdict(t, read(t, files[0][0], whole), schedule.Safe)
	exit := len(whole) - len(record.Append(nil, record.Gone, record.GoneFields{Time: 1e18}))
	for n := range exit {
		formattest.Verdict(t, read(t, files[0][0], whole[:n]), schedule.Unknown)
	}
	// A file that a recorder has mapped ends in zeros.
	formattest.Verdict(t, read(t, files[0][0], append(slices.Clone(whole), make([]byte, 99)...)), schedule.Safe)
}

func TestAFaultShowsInAFileThatIsCutOff(t *testing.T) {
	files := job(5, 1, [2]int{9, 9})
	formattest.Verdict(t, read(t, files[0][0], files[1][0][:len(files[1][0])-200]), schedule.Mismatch, "float32[1000]")
}

func TestSegmentsStandAlone(t *testing.T) {
	for wrong, want := range map[int]schedule.Verdict{-1: schedule.Safe, 8: schedule.Safe, 17: schedule.Mismatch} {
		files := job(20, wrong, [2]int{3, 5})
		kept := slices.Concat(files[1][2:], files[0][:1], files[0][2:]) // from call 10, and from call 6 after a gap
		slices.Reverse(kept)
		report := formattest.Verdict(t, read(t, kept...), want, "agreed on the calls that their")
		if want == schedule.Safe && report.Collectives != 2*10 {
			t.Errorf("got %d calls", report.Collectives)
		}
	}
}

func TestTheLatestRunIsJudged(t *testing.T) {
	j := recordtest.NewJob(2, false)
	var files [][]byte
	for run := range 2 {
		for rank, p := range j.Ranks {
			p.Run(sized(1 + rank*(1-run)))
			p.Exit(live.End{})
			watcher := record.Append(record.Header(), record.Watcher, record.WatcherFields{ID: fmt.Sprint(run)})
			files = append(files, append(watcher, p.Data...))
		}
		j.Restart(2, false)
	}
	formattest.Verdict(t, read(t, files...), schedule.Safe, "1 other run")
	formattest.Verdict(t, read(t, files[:2]...), schedule.Mismatch)
}

func TestBadRecords(t *testing.T) {
	start := recordtest.NewJob(1, false).Ranks[0].Files()[0]
	for want, more := range map[string][]byte{
		"one that has not come": record.AppendCall(nil, 1, 1, 0, 0, 0),
		"is no kind of call":    record.Append(nil, record.Op, record.OpFields{Kind: "dance"}, 1, 0),
		"follows definition":    record.Append(nil, record.Stack, record.StackFields{}, 1<<31, 0),
		"is not possible":       record.Append(nil, record.Join, live.World{Rank: 0, Size: 1 << 30}),
		"cannot have rank 5":    record.Append(nil, record.Group, live.GroupSpec{Name: "1", Members: []int{0, 5}}),
		"too short":             {byte(record.Done), 1, 0, 0, 0},
	} {
		g := read(t, append(slices.Clone(start), more...))
		formattest.Verdict(t, g, schedule.Unknown, want, fmt.Sprint("file0: byte ", len(start)))
	}
	_, err := tryRead([]byte("\x89LSTREC2" + strings.Repeat("\x00", 8)))
	if !strings.Contains(fmt.Sprint(err), `version "2"`) {
		t.Errorf("got %v", err)
	}
}

func TestFewBytesCannotDeclareManyMembers(t *testing.T) {
	p := recordtest.NewJob(1, false).Ranks[0]
	p.Add(record.Join, live.World{Size: 1 << 20})
	for i := range 100 {
		p.Add(record.Group, live.GroupSpec{Name: fmt.Sprint(i)})
	}
	formattest.Verdict(t, read(t, p.Files()...), schedule.Unknown, "members in all")
}

func TestLaterVersionsMayAddTypes(t *testing.T) {
	p := recordtest.NewJob(1, false).Ranks[0]
	p.Add(200, "anything")
	p.Run(sized(1))
	p.Exit(live.End{})
	formattest.Verdict(t, read(t, p.Files()...), schedule.Safe)
}

func FuzzRead(f *testing.F) {
	j := recordtest.NewJob(2, true)
	for rank, p := range j.Ranks {
		p.Run(sized(1), recordtest.Call{Group: p.Group("1", 1, 0), OpFields: record.OpFields{Kind: "make"}})
		p.Run(recordtest.Call{OpFields: record.OpFields{Kind: "alltoall", Send: []int64{1, 2}, Recv: []int64{1, 1}}})
		p.Run(recordtest.Call{OpFields: record.OpFields{Kind: "gather", Root: new(1)}, Flags: live.Unordered})
		p.Block(recordtest.Call{OpFields: record.OpFields{Kind: "recv", Peer: new(1 - rank), Tag: 1}})
		p.Add(record.Early, record.EarlyFields{})
	}
	for range 3 {
		j.Now += time.Second
		for _, p := range j.Ranks {
			p.Stand(record.StandFields{
				Threads: []live.Thread{{Waits: []uint32{0}}}, Behind: []record.Behind{{Calls: 1}},
			})
		}
	}
	j.Ranks[0].Exit(live.End{Code: 1})
	f.Add(j.Ranks[0].Files()[0], j.Ranks[1].Files()[0])
	files := job(3, -1, [2]int{2, 2})
	f.Add(files[0][0], files[1][1])
	f.Fuzz(func(t *testing.T, a, b []byte) {
		if doc, err := tryRead(a, b); err == nil {
			report, err := schedule.Verify(doc.Graph, schedule.Options{})
			if err != nil || report.String() == "" {
				t.Fatal(err)
			}
		}
	})
}
