package record

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/model/live"
)

// Format reads the records that a watcher kept. They cannot be rewritten.
var Format = format.Format{Name: "the records of `serialize watch`", Sniff: sniff, Read: read, Salvages: true}

func sniff(data []byte) bool { return bytes.HasPrefix(data, []byte(Magic[:len(Magic)-1])) }

// maxShown bounds the calls that the graph holds, over all ranks. All are checked, and the latest are shown.
const maxShown = 1 << 20

// A segment is one file.
type segment struct {
	BeginFields
	file    string
	records []byte
	offset  int // of the records that are left
}

func parse(f format.File) (*segment, error) {
	data := f.Data
	switch {
	case len(data) < HeaderSize && f.Damage != nil:
		return nil, fmt.Errorf("%s: %w", f.Name, f.Damage)
	case len(data) < HeaderSize:
		return nil, fmt.Errorf("%s: %w", f.Name, format.ErrTruncated)
	case !sniff(data):
		return nil, fmt.Errorf("%s: it does not start as records do", f.Name)
	case string(data[:len(Magic)]) != Magic:
		return nil, fmt.Errorf("%s: these records are of version %q, and only version %s can be read; upgrade lockstep",
			f.Name, data[len(Magic)-1:len(Magic)], Magic[len(Magic)-1:])
	}
	if n := Length(data); n >= int64(HeaderSize) && n < int64(len(data)) {
		data = data[:n]
	}
	s := &segment{file: f.Name, records: data[HeaderSize:], offset: HeaderSize}
	for t, record := range All(s.records) {
		if t == Begin {
			if err := json.Unmarshal(record[headSize:], &s.BeginFields); err != nil {
				return nil, fmt.Errorf("%s: %w", f.Name, err)
			}
			return s, nil
		}
	}
	return nil, fmt.Errorf("%s: %w", f.Name, format.ErrTruncated)
}

// A stream is the segments of one process that are left to read.
type stream struct {
	*Decoder
	segments []*segment
	next     live.Time
}

func read(files []format.File, opts format.Options) (*format.Document, error) {
	if len(opts.Targets) > 0 {
		return nil, errors.New("records hold the calls that were made, and have no steps to pick with a target")
	}
	var segments []*segment
	var errs []error
	for _, f := range files {
		if s, err := parse(f); err != nil {
			errs = append(errs, err)
		} else {
			segments = append(segments, s)
		}
	}
	if segments == nil {
		return nil, errs[0]
	}
	streams := streamsOf(segments)
	// No check is made late here, but the machines' clocks may differ.
	judge := live.New(live.Options{History: max(maxShown/2/len(streams), 1), Absence: Forever})
	reader := NewReader(judge)
	for _, s := range streams {
		s.Decoder = reader.Decoder(s.segments[0].file)
	}
	errs = append(errs, replay(judge, streams)...)
	if errs != nil {
		var left finding.FilesLeftOut
		for _, err := range errs {
			left.Errors = append(left.Errors, err.Error())
		}
		judge.Doubt(left)
	}
	g, err := Graph(judge.Whole(), opts.SkipShapes)
	if err != nil {
		return nil, err
	}
	return &format.Document{Graph: g}, nil
}

// streamsOf sorts segments by process, and takes of each the latest that follow each other.
func streamsOf(segments []*segment) (streams []*stream) {
	slices.SortFunc(segments, func(a, b *segment) int {
		return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.ID, b.ID), cmp.Compare(a.Segment, b.Segment))
	})
	for i, s := range segments {
		if i == 0 || s.ID != segments[i-1].ID || s.Host != segments[i-1].Host {
			streams = append(streams, &stream{})
		}
		switch last := streams[len(streams)-1]; {
		case last.segments != nil && s.Segment == segments[i-1].Segment: // a copy
		case last.segments != nil && s.Segment == segments[i-1].Segment+1:
			last.segments = append(last.segments, s)
		default:
			last.segments = []*segment{s}
		}
	}
	return streams
}

// Round is the span of time that a reader of records judges at once.
const Round = 100 * time.Millisecond

// replay tells the judge what the watcher told it, in rounds by the time of the records.
func replay(judge *live.Judge, streams []*stream) (errs []error) {
	all := slices.Clone(streams)
	for now := live.Time(1); ; {
		earliest := Forever
		streams = slices.DeleteFunc(streams, func(s *stream) bool {
			if s.next <= now {
				if err := s.advance(now); err != nil {
					errs = append(errs, err)
				}
			}
			earliest = min(earliest, s.next)
			return s.next == Forever
		})
		if judge.Check(now); len(streams) == 0 {
			break
		}
		if earliest-now > 2*Round { // a quiet spell: what was due in it is judged, and then the clock moves on
			judge.Check(now + min(time.Second, earliest-now-Round))
			judge.Check(earliest - Round)
		}
		now = earliest + min(Round, Forever-earliest)
	}
	for _, s := range all {
		if s.Process != nil {
			s.Process.CutOff()
		}
	}
	judge.Finish()
	return errs
}

// advance reads up to a time. A record that is cut off, as by a full disk, ends the stream.
func (s *stream) advance(limit live.Time) error {
	for s.next = Forever; len(s.segments) > 0; s.segments = s.segments[1:] {
		first := s.segments[0]
		used, later, err := s.Decode(first.records, limit)
		first.records, first.offset = first.records[used:], first.offset+used
		switch {
		case err != nil:
			return fmt.Errorf("%s: byte %d: %w", first.file, first.offset, err)
		case later != Forever:
			s.next = later
			return nil
		case len(first.records) > 0:
			return nil
		}
	}
	return nil
}

// Graph turns a case into the graph that package schedule judges.
func Graph(c *live.Case, skipShapes bool) (*graph.Graph, error) {
	var b graph.Builder
	var notes format.Notes
	c.Align(&b, &notes, skipShapes)
	notes.Annotate(&b)
	return b.Build()
}
