package live_test

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/format/record"
	"github.com/lockstep-sched/lockstep/internal/format/record/recordtest"
	"github.com/lockstep-sched/lockstep/internal/model/live"
	"github.com/lockstep-sched/lockstep/internal/report"
	"github.com/lockstep-sched/lockstep/schedule"
)

type (
	call    = recordtest.Call
	op      = record.OpFields
	origin  = record.OriginFields
	process = recordtest.Process
	stand   = record.StandFields
)

var (
	busy     = stand{Threads: []live.Thread{{Frames: recordtest.Frames(99)}}}
	blocked  = stand{Threads: []live.Thread{{Waits: []uint32{0}}}}
	onDevice = stand{Threads: []live.Thread{{Device: true}}}
)

type tester interface {
	Helper()
	Fatalf(format string, args ...any)
}

// A run is a made-up job under a judge.
type run struct {
	*recordtest.Job
	t        tester
	judge    *live.Judge
	reader   *record.Reader
	decoders map[*process]*record.Decoder
	read     map[*process]int

	findings []schedule.Finding // the faults, as they came, and then the rest
	suspects []int
	text     string
	ended    []int
}

func newRun(t tester, size int, streamed bool) *run {
	judge := live.New(live.Options{Stall: 10 * time.Second})
	return &run{
		Job: recordtest.NewJob(size, streamed), t: t, judge: judge, reader: record.NewReader(judge),
		decoders: map[*process]*record.Decoder{}, read: map[*process]int{},
	}
}

func (r *run) hear(p *process) {
	if r.decoders[p] == nil {
		r.decoders[p] = r.reader.Decoder("")
	}
	n, _, err := r.decoders[p].Decode(p.Data[r.read[p]:], record.Forever)
	if r.read[p] += n; err != nil {
		r.t.Fatalf("%v", err)
	}
}

func (r *run) check() {
	for _, p := range r.All {
		r.hear(p)
	}
	r.take(r.judge.Check(r.Now))
}

// pass lets time go by, in which the ranks with a stand keep telling it.
func (r *run) pass(d time.Duration, stands map[int]stand) {
	for end := r.Now + d; r.Now < end; {
		r.Now += time.Second / 4
		for rank, p := range r.Ranks {
			if s, ok := stands[rank]; ok {
				p.Stand(s)
			}
		}
		r.check()
	}
}

func (r *run) take(news live.News) {
	for _, c := range news.Cases {
		if c.Fault {
			r.add(c)
		}
	}
	for _, p := range news.Stuck {
		r.ended = append(r.ended, p.Rank())
	}
	r.text += strings.Join(report.Command.Lines(news.Notes), "\n")
}

func (r *run) add(c *live.Case) {
	g, err := record.Graph(c, true)
	if err != nil {
		r.t.Fatalf("%v", err)
	}
	verdict, err := schedule.Verify(g, schedule.Options{})
	if err != nil || c.Fault && (verdict.Verdict == schedule.Safe || verdict.Verdict == schedule.Unknown) {
		r.t.Fatalf("a fault was judged as %v, %v", verdict, err)
	}
	for _, f := range verdict.Findings {
		if f.Code != "no-collective" {
			r.findings = append(r.findings, f)
		}
	}
	for _, s := range verdict.Suspects {
		r.suspects = append(r.suspects, s.Rank)
	}
	r.text += verdict.String()
}

// exit ends all ranks in good order.
func (r *run) exit() *run {
	for _, p := range r.Ranks {
		p.Exit(live.End{})
	}
	return r
}

// finish also checks that the records, read afterwards, show the same first finding.
func (r *run) finish() *run {
	r.t.Helper()
	r.check()
	r.take(r.judge.Finish())
	r.add(r.judge.Closing())

	var files []format.File
	for _, p := range r.All {
		for _, data := range p.Files() {
			files = append(files, format.File{Name: fmt.Sprint(len(files)), Data: data})
		}
	}
	doc, err := record.Format.Read(files, format.Options{})
	if err != nil {
		r.t.Fatalf("%v", err)
	}
	later, err := schedule.Verify(doc.Graph, schedule.Options{})
	if err != nil || first(later.Findings) != first(r.findings) {
		r.t.Fatalf("live:\n%s\nbut afterwards:\n%v, %v", r.text, later, err)
	}
	return r
}

func first(findings []schedule.Finding) string {
	if len(findings) == 0 {
		return ""
	}
	return findings[0].Code
}

// expect checks the code of the only finding, or that there is none, and some of the words.
func (r *run) expect(code string, mentions ...string) *run {
	r.t.Helper()
	if first(r.findings) != code || len(r.findings) > 1 {
		r.t.Fatalf("want %q, got:\n%s", code, r.text)
	}
	for _, words := range mentions {
		if !strings.Contains(r.text, words) {
			r.t.Fatalf("no mention of %q in:\n%s", words, r.text)
		}
	}
	return r
}

func (r *run) expectRanks(what string, got []int, want ...int) {
	r.t.Helper()
	if !slices.Equal(got, want) {
		r.t.Fatalf("%s are %v, want %v:\n%s", what, got, want, r.text)
	}
}

func sized(n int) call { return call{OpFields: op{Tensors: recordtest.Floats(n)}} }

func transfer(kind string, peer int) call { return call{OpFields: op{Kind: kind, Peer: &peer}} }
