package watch

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/lockstep-sched/lockstep/internal/format/record"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/model/live"
	"github.com/lockstep-sched/lockstep/internal/report"
	"github.com/lockstep-sched/lockstep/schedule"
)

// A court feeds records to a judge, and turns what that finds into reports.
type court struct {
	judge    *live.Judge
	reader   *record.Reader
	decoders map[string]*record.Decoder // nil for a process whose records made no sense
	say      func(string)

	faults  []*schedule.Report
	remarks []finding.Cause // that were said as they came
	failure finding.Cause   // of the court's own, after which it judges nothing
	moot    bool            // what has not been judged yet never will be
}

func newCourt(opts live.Options, say func(string)) *court {
	judge := live.New(opts)
	return &court{judge: judge, reader: record.NewReader(judge), decoders: map[string]*record.Decoder{}, say: say}
}

// guard keeps a mistake of ours from ending the watcher, and the job with it.
func (c *court) guard() {
	if r := recover(); r != nil {
		c.fail(fmt.Sprint(r))
	}
}

func (c *court) fail(reason string) {
	if c.failure == nil {
		c.failure = finding.WatchFailed{Reason: reason}
		c.say(report.Command.Line(c.failure))
	}
}

func (c *court) hear(ch chunk) {
	defer c.guard()
	d, known := c.decoders[ch.Process]
	if !known {
		d = c.reader.Decoder("")
		c.decoders[ch.Process] = d
	}
	if d != nil && c.failure == nil {
		if _, _, err := d.Decode(ch.Data, record.Forever); err != nil {
			c.lose(ch.Process, "its records make no sense: "+err.Error())
		}
	}
	if ch.Ends {
		if d != nil && d.Process != nil {
			d.Process.Gone(timeOf(time.Now()))
		}
		delete(c.decoders, ch.Process)
	}
}

// lose goes on without the records of a process.
func (c *court) lose(process, reason string) {
	switch d := c.decoders[process]; {
	case d == nil:
		return
	case d.Process != nil:
		d.Process.Blind(reason)
	default:
		c.judge.Doubt(finding.WatchFailed{Reason: "the records of a process lack their start"})
	}
	c.decoders[process] = nil
}

// check says what is new, and returns the processes that can never move again.
func (c *court) check(now live.Time) (stuck []*live.Process) {
	defer c.guard()
	if c.failure != nil || c.moot {
		return nil
	}
	news := c.judge.Check(now)
	c.announce(news)
	return news.Stuck
}

func (c *court) announce(news live.News) {
	for _, found := range news.Cases {
		r := verdict(found)
		if found.Fault && !isFault(r.Verdict) {
			panic("the calls that disagreed were then judged to agree")
		}
		if found.Fault {
			c.faults = append(c.faults, r)
		}
		c.say(report.Alert(items(r.Findings), r.Notes))
	}
	c.remark(news.Notes...)
}

func (c *court) remark(notes ...finding.Cause) {
	const most = 20 // in the report
	for _, note := range notes {
		c.say(report.Command.Line(note))
		if len(c.remarks) < most {
			c.remarks = append(c.remarks, note)
		}
	}
}

func isFault(v schedule.Verdict) bool { return v != schedule.Safe && v != schedule.Unknown }

func verdict(found *live.Case) *schedule.Report {
	g, err := record.Graph(found, true)
	if err != nil {
		panic(err)
	}
	r, err := schedule.Verify(g, schedule.Options{ForCommand: true})
	if err != nil {
		panic(err)
	}
	return r
}

// close returns the report on the whole run, and the words with which to end it.
func (c *court) close(doubts ...finding.Cause) (*schedule.Report, string) {
	r, notes := c.conclude(doubts, func(finding.Cause) bool { return false })
	return r, report.Watched(items(r.Findings), notes, r.Collectives, r.Ranks)
}

// conclude returns the report without the closing causes that are omitted, and the notes that have yet to be said.
func (c *court) conclude(doubts []finding.Cause, omit func(finding.Cause) bool) (*schedule.Report, []string) {
	closing := c.closing(doubts, omit)
	if closing == nil {
		closing = verdict(live.CaseOf(append(doubts, c.failure)...))
	}
	r := merge(append(c.faults, closing))
	r.Notes = append(r.Notes, report.Command.Lines(c.remarks)...)
	r.Ranks, r.Nodes, r.Collectives = c.judge.Ranks(), c.judge.Calls(), c.judge.Calls()
	return r, closing.Notes
}

func (c *court) closing(doubts []finding.Cause, omit func(finding.Cause) bool) *schedule.Report {
	defer c.guard()
	if c.failure != nil {
		return nil
	}
	if c.moot {
		return verdict(live.CaseOf(doubts...))
	}
	for _, doubt := range doubts {
		c.judge.Doubt(doubt)
	}
	news := c.judge.Finish()
	// The last words follow at once, so only a fault has more to show than they do.
	news.Cases = slices.DeleteFunc(news.Cases, func(found *live.Case) bool { return !found.Fault })
	c.announce(news)
	return verdict(c.judge.Closing().Without(omit))
}

// gravity orders the kinds of finding as a report does.
var gravity = []string{string(schedule.Mismatch), string(schedule.Deadlock), "race", string(schedule.Unknown)}

// merge joins the reports on the cases of a run. The last is the closing one.
func merge(reports []*schedule.Report) *schedule.Report {
	all := *reports[len(reports)-1]
	all.Verdict, all.Notes = schedule.Safe, []string{}
	all.Findings, all.Suspects = []schedule.Finding{}, []schedule.Suspect{}
	said := map[string]bool{}
	for _, r := range reports {
		for _, f := range r.Findings {
			// A case may hold no call, and a restarted job may make the same mistake again.
			if f.Code != (finding.NoCollective{}).Class().Code && !said[f.Message] {
				said[f.Message], all.Findings = true, append(all.Findings, f)
			}
		}
		for _, note := range r.Notes {
			if !said[note] {
				said[note], all.Notes = true, append(all.Notes, note)
			}
		}
		all.Suspects = append(all.Suspects, r.Suspects...)
	}
	slices.SortStableFunc(all.Findings, func(a, b schedule.Finding) int {
		return cmp.Compare(slices.Index(gravity, a.Kind), slices.Index(gravity, b.Kind))
	})
	slices.SortStableFunc(all.Suspects, func(a, b schedule.Suspect) int { return cmp.Compare(a.Rank, b.Rank) })
	all.Suspects = slices.CompactFunc(all.Suspects, func(a, b schedule.Suspect) bool { return a.Rank == b.Rank })
	if len(all.Findings) > 0 {
		all.Verdict = verdictOf(all.Findings[0])
	}
	return &all
}

func verdictOf(f schedule.Finding) schedule.Verdict {
	if f.Kind == "race" {
		return schedule.Racy
	}
	return schedule.Verdict(f.Kind)
}

func items(findings []schedule.Finding) []report.Item {
	list := make([]report.Item, len(findings))
	for i, f := range findings {
		list[i] = report.Item{
			Verdict: string(verdictOf(f)), Words: report.Words{Message: f.Message, Advice: f.Advice},
			Doubt: !isFault(verdictOf(f)), Secondary: f.Secondary,
		}
	}
	return list
}
