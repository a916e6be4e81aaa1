package joblog

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/evidence"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// A Log is what one file says of a job.
type Log struct {
	name   string
	events []*event // in the order of their lines
	// lost is the first line after which NCCL's calls cannot be counted.
	lost     *finding.LaunchesLost
	foldedAt int // the first line into which Ray folded others, or 0
}

// An event is one record of a log.
type event struct {
	source
	log     *Log
	line    int
	when    evidence.Moment
	ordinal int
	record  any
	// guessed is set if its rank is only its number in a group that may not be the world.
	guessed bool
}

func (e *event) place() graph.Pos { return graph.Pos{File: e.log.name, Line: e.line} }

func (e *event) quote(text string) finding.Quote {
	return finding.Quote{Rank: e.rank, Place: e.place(), Text: text}
}

// A sign is a record that shows only that there was a job.
type sign struct{}

// A scanner reads one log.
type scanner struct {
	*Log
	line        int
	following   topic
	followUntil int
	err         error
	strings     map[string]string

	series map[seriesKey][]*event
	count  int // of all events so far
	held   int // of those in series

	// These belong to the parsers.
	ncclState
	watchdogState
	errorState
	stackState
	rasState
	report   *desync
	stall    *stall
	cause    *exit
	listed   []listing           // those since the last root cause
	mpiBegun string              // the start of a report that mpirun wrapped
	barriers map[source]*barrier // those that have had only their first line
}

// A series is the records of one kind that one process printed. Of a long one, the first and the last are kept.
type seriesKey struct {
	source
	kind reflect.Type
	slot int
}

const (
	keptOfSeries = 32
	maxEvents    = 1 << 20
)

// Scan reads a log of any length, which is text in UTF-8 with anything else between.
// With an error, it still returns what came before that.
func Scan(name string, r io.Reader) (*Log, error) {
	s := &scanner{Log: &Log{name: name}, line: 1, strings: map[string]string{}, series: map[seriesKey][]*event{}}
	buffered := bufio.NewReader(r)
	var err error
	if head, _ := buffered.Peek(4 << 10); isJSON(head) {
		err = s.readJSON(buffered)
	} else {
		err = s.read(buffered)
	}
	s.abandon()
	if s.foldedAt > 0 && len(s.opIndex) > 0 { // then it holds back calls too
		s.line = s.foldedAt
		s.lose(nil, true)
	}
	for _, series := range s.series {
		s.events = append(s.events, series...)
	}
	slices.SortFunc(s.events, func(a, b *event) int { return cmp.Compare(a.ordinal, b.ordinal) })
	s.settleRanks()
	return s.Log, err
}

// hostLine is how a batch script may start its log, and how no graph does, though "node" is a field of one.
var hostLine = text.Pattern(`^\s*(node|library|versions): *[\w/]`)

// Sniff reports whether a file is one for [Scan], though another format would claim it.
func Sniff(data []byte) bool {
	head := data[:min(len(data), 4<<10)]
	return isJSON(head) || hostLine().Match(head)
}

// Empty reports whether a log has no record at all.
func (l *Log) Empty() bool { return len(l.events) == 0 }

// add records an event. The slot tells apart processes whose lines have no prefix.
func (s *scanner) add(l *line, slot int, record any) *event {
	e := &event{source: l.source, log: s.Log, line: s.line, ordinal: s.count, record: record}
	e.when = evidence.Moment{Line: s.line, Seconds: l.time()}
	key := seriesKey{l.source, reflect.TypeOf(record), slot}
	series := s.series[key]
	if len(series) == 3*keptOfSeries {
		series, s.held = slices.Delete(series, keptOfSeries, 2*keptOfSeries), s.held-keptOfSeries
	}
	s.series[key], s.count, s.held = append(series, e), s.count+1, s.held+1
	if s.held > maxEvents {
		s.err = fmt.Errorf("line %d: it holds more than the limit of %d records", s.line, maxEvents)
	}
	return e
}

// addSign notes that a process exists.
func (s *scanner) addSign(l *line) {
	if s.series[seriesKey{l.source, reflect.TypeFor[sign](), 0}] == nil {
		s.add(l, 0, sign{})
	}
}

func (s *scanner) intern(text string) string {
	kept, ok := s.strings[text]
	if !ok {
		kept = strings.Clone(text)
		if len(s.strings) < maxEvents {
			s.strings[kept] = kept
		}
	}
	return kept
}

// maxQuote bounds the text that is kept of a line.
const maxQuote = 300

// excerpt copies text for a report.
func excerpt(text string) string {
	text = strings.TrimSpace(text)
	if len(text) > maxQuote {
		end := maxQuote
		for end > 0 && !utf8.RuneStart(text[end]) {
			end--
		}
		return strings.ReplaceAll(text[:end], "\t", " ") + "..."
	}
	return strings.Clone(strings.ReplaceAll(text, "\t", " "))
}

const foldMark = "x across cluster]"

func (s *scanner) fold() { s.foldedAt = cmp.Or(s.foldedAt, s.line) }

func (s *scanner) parse(l *line, t topic) {
	if t&^onNCCL != 0 && strings.Contains(l.body, foldMark) {
		s.fold()
	}
	for _, p := range [...]struct {
		topic
		parse func(*scanner, *line)
	}{
		{onNCCL, func(s *scanner, l *line) { s.nccl(l.all) }},
		{onWatchdog, (*scanner).watchdog}, {onDesync, (*scanner).desync}, {onDetail, (*scanner).detail},
		{onErrors, (*scanner).errors}, {onLauncher, (*scanner).launcher}, {onStacks, (*scanner).stacks},
		{onRAS, (*scanner).ras}, {onHorovod, (*scanner).horovod},
	} {
		if t&p.topic != 0 {
			p.parse(s, l)
		}
	}
}

// abandon gives up on the records that have had no more lines.
func (s *scanner) abandon() {
	s.flushWrapped()
	s.following, s.report, s.stall, s.cause, s.mpiBegun = 0, nil, nil, nil, ""
	s.tracebacks, s.calledFrom, s.dumps = nil, nil, nil
}
