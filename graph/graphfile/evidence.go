package graphfile

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/format/flight"
	"github.com/lockstep-sched/lockstep/internal/format/hlo"
	"github.com/lockstep-sched/lockstep/internal/format/joblog"
	"github.com/lockstep-sched/lockstep/internal/format/kineto"
	"github.com/lockstep-sched/lockstep/internal/model/evidence"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/report"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// What a job left behind may be of several kinds, which give one answer: logs, profiles and dumps.
// Beside the graphs of a job, a log is only a stray.

var evidenceFormat = format.Format{Name: "job logs and profiler traces"}

// An exhibit is an input that is no graph, with what it shows of a job.
type exhibit struct {
	*input
	log     *joblog.Log
	profile *kineto.Profile
	err     error
}

func (e exhibit) shows() bool {
	return e.log != nil && !e.log.Empty() || e.profile != nil && e.profile.Distributed()
}

// examine reads the inputs as logs and profiles, unless there is a graph among them.
// It returns none if they show nothing of a job and do not look like logs.
func (s *Set) examine() []exhibit {
	if slices.ContainsFunc(s.inputs, func(in *input) bool { return in.format != nil && in.format != &flight.Format }) {
		return nil
	}
	var all []exhibit
	for _, in := range s.inputs {
		if in.format == nil && in.err == nil && !in.opaque() && (!in.Listed || in.mayBeEvidence()) {
			all = append(all, exhibit{input: in})
		}
	}
	_ = format.Each(len(all), nil, func(i int) error {
		all[i].err = all[i].stream(all[i].read)
		return nil
	})
	hasDumps := slices.ContainsFunc(s.inputs, func(in *input) bool { return in.format != nil })
	some := slices.ContainsFunc(all, exhibit.shows)
	return slices.DeleteFunc(all, func(e exhibit) bool {
		switch {
		case e.shows(), e.err != nil && joblog.Sniff(e.Data):
			return false
		case e.profile != nil || kineto.Sniff(e.Data):
			return e.err == nil && (some || hasDumps) && e.Listed
		case e.Listed:
			return !e.namedLikeLog() || hasDumps || !some && !e.looksLikeLog()
		case hasDumps: // a rank's damaged dump must not pass for a log
			return !e.namedLikeLog()
		}
		return !some && !e.looksLikeLog() || e.markedAsGraph()
	})
}

func (e *exhibit) read(r io.Reader) (err error) {
	if !kineto.Sniff(e.Data[:min(len(e.Data), headSize)]) {
		e.log, err = joblog.Scan(e.Name, r)
		return err
	}
	f := format.File{Name: e.Name}
	if f.Data, err = readAll(r); err == nil {
		e.profile, err = kineto.Parse(&f)
	}
	return err
}

// mayBeEvidence keeps a directory's programs, prose and checkpoints from being searched for a log's lines.
func (in *input) mayBeEvidence() bool {
	binary := bytes.Count(in.Data, []byte{0}) > len(in.Data)/1000
	return in.namedLikeLog() || !binary && !in.inXLADump() && !slices.Contains(documents, filepath.Ext(in.plainName()))
}

var logLine = text.Pattern(`(?mi)\d\d:\d\d:\d\d|\b(INFO|WARNING)\b[]: ]|` +
	`^\[(pod/|rank|default)|\b(epoch|step):? \d`)

func (in *input) looksLikeLog() bool {
	start := in.Data[:min(len(in.Data), headSize)]
	return len(bytes.TrimSpace(start)) > 0 && !in.markedAsGraph() && in.lookalike() == nil &&
		hlo.Relative(start) == "" && (in.namedLikeLog() || logLine().Match(start) && bytes.IndexByte(start, 0) < 0)
}

func (in *input) markedAsGraph() bool {
	start := in.Data[:min(len(in.Data), headSize)]
	return !in.namedLikeLog() && slices.ContainsFunc(formats, func(f *format.Format) bool { return marked(f, start) })
}

// parseEvidence judges the exhibits, together with any dumps.
func (s *Set) parseEvidence(o Options, exhibits []exhibit) (*Set, error) {
	if len(o.Targets) > 0 {
		return nil, report.Error{Cause: finding.DumpsHaveNoTargets{}}
	}
	taken := map[*input]bool{}
	for _, e := range exhibits {
		taken[e.input] = true
	}
	s.inputs = slices.DeleteFunc(s.inputs, func(in *input) bool { return taken[in] })
	exhibits = append(exhibits, s.searchBeside(o)...)
	dumps, leftOut, err := s.parseRest(o)
	if err != nil {
		return nil, err
	}
	var logs []*joblog.Log
	var profiles []*kineto.Profile
	for _, e := range exhibits {
		switch {
		case e.err == nil:
		case e.log == nil && strings.HasPrefix(e.err.Error(), e.Name+":"): // a place in it
			leftOut = append(leftOut, e.err)
		default:
			leftOut = append(leftOut, named(e.Name, e.err))
		}
		if s.inputs = append(s.inputs, e.input); e.log != nil {
			logs = append(logs, e.log)
		} else if e.shows() {
			profiles = append(profiles, e.profile)
		}
	}
	if leftOut != nil && dumps.Graph == nil && !slices.ContainsFunc(exhibits, exhibit.shows) {
		return nil, leftOut[0]
	}
	runs, groups := joblog.Runs(logs, o.Groups)
	last := runs[len(runs)-1] // each run writes its dumps and profiles over those of the one before
	last.Dumps = dumps.Graph
	if profiles != nil {
		var used []string
		last.Profiles, used = kineto.Traces(profiles, o.Groups)
		groups = append(groups, used...)
	}
	var unread finding.FilesLeftOut
	for _, err := range leftOut {
		unread.Errors = append(unread.Errors, err.Error())
	}
	g, err := evidence.Judge(runs, unread)
	if err != nil {
		return nil, err
	}
	s.format, s.doc = &evidenceFormat, &format.Document{Graph: g, Groups: append(groups, dumps.Groups...)}
	return s, o.checkUse(s)
}

// parseRest reads the inputs that are no exhibits as dumps. If there are none, it passes over them,
// and says why it cannot read those that may be a rank's log.
func (s *Set) parseRest(o Options) (dumps *format.Document, leftOut []error, err error) {
	if slices.ContainsFunc(s.inputs, func(in *input) bool { return in.format != nil }) {
		o.Subset = true // the options may name what only the logs have
		_, err := s.parseGraphs(o)
		return s.doc, nil, err
	}
	for _, in := range s.inputs {
		if !in.Listed {
			return nil, nil, in.fault()
		}
		if in.namedLikeLog() && !in.dir && !in.backup {
			leftOut = append(leftOut, in.fault())
		}
	}
	s.format = &evidenceFormat
	s.noteSkipped(s.inputs)
	s.inputs = nil
	return new(format.Document), leftOut, nil
}

// searchBeside adds the dumps, and returns the profiles, of the directories that lie beside logs.
// Logs in those are left alone, since they are often of other runs.
func (s *Set) searchBeside(o Options) (profiles []exhibit) {
	hasDumps := slices.ContainsFunc(s.inputs, func(in *input) bool { return in.format != nil })
	for _, dir := range slices.Clone(s.inputs) {
		if !dir.dir {
			continue
		}
		var found Set
		if f, err := os.Open(dir.path); err == nil { // it may be a data set
			names, _ := f.Readdirnames(maxSearched)
			if f.Close(); len(names) < maxSearched {
				_ = found.listDir(dir.path, dir.rel, maxListDepth)
			}
		}
		first := slices.IndexFunc(found.inputs, func(in *input) bool { return in.err == nil })
		if first < 0 {
			continue
		}
		switch start := startOf(found.inputs[first].path); {
		case detect(start) == &flight.Format && !hasDumps:
			o.load(found.inputs)
			s.inputs, hasDumps = append(s.inputs, found.inputs...), true
		case kineto.Sniff(start) && profiles == nil:
			o.load(found.inputs)
			profiles = slices.DeleteFunc(found.examine(), func(e exhibit) bool { return e.log != nil })
		default:
			continue
		}
		s.inputs = slices.DeleteFunc(s.inputs, func(in *input) bool { return in == dir })
	}
	return profiles
}

// startOf returns the first bytes of a file's content, or none.
func startOf(path string) (start []byte) {
	in := &input{path: path, unread: true}
	_ = in.stream(func(r io.Reader) (err error) {
		start, err = io.ReadAll(io.LimitReader(r, 4*headSize))
		return err
	})
	return start
}
