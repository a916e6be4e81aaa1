// Package flight reads the dumps of PyTorch's Flight Recorder, pickled or in JSON.
// Each becomes the trace of one rank, and package trace lines them up.
//
// Dumps that lack calls are read so:
//
//   - Once the ring buffer has wrapped, collectives are compared among the members that still hold them, and their
//     order is judged from the first that every member holds.
//   - In a dump of unfinished calls alone, pg_status tells a call that has finished from one that was never issued.
//     It is not trusted in a group with transfers, whose numbers it mixes in, and PyTorch 2.4 has none.
//   - In such a dump, an unfinished transfer looks like a finished batch of one (lone.go).
//   - In either, the two ends of a transfer share no number, so they are not paired. An unfinished one still shows
//     which rank waits for which.
//   - PyTorch 2.4 and 2.5 count a batch as a collective. A whole dump is renumbered; in any other, that group's
//     collectives are not compared.
//
// A pickled entry that has the bytes of an earlier one, but for its numbers, is taken as a repeat of it
// (repeats.go). Ranks share their ops, stacks and lists of calls (catalog.go).
package flight

import (
	"bytes"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/format/jsonscan"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/model/trace"
	"github.com/lockstep-sched/lockstep/internal/report"
)

// Format reads dumps. They cannot be rewritten.
var Format = format.Format{
	Name: "PyTorch Flight Recorder dumps", Sniff: sniff, Read: read, Salvages: true,
	Parse: func(f *format.File) any {
		d, err := parse(f)
		return parsed{d, err}
	},
}

type parsed struct {
	dump *dump
	err  error
}

// sniff looks for the keys that only a dump starts with.
func sniff(data []byte) bool {
	head := data[:min(len(data), 1<<16)]
	hasAny := func(keys ...string) bool {
		return slices.ContainsFunc(keys, func(key string) bool { return bytes.Contains(head, []byte(key)) })
	}
	if len(data) > 2 && data[0] == opProto && 2 <= data[1] && data[1] <= 5 {
		return hasAny("pg_config", "pg_status", "profiling_name", "collective_seq_id")
	}
	s := jsonscan.Scanner{Data: head}
	for key := range s.Members() {
		switch key {
		case "pg_config", "pg_status", "nccl_comm_state", "comm_lib_version", "nccl_version":
			return true
		case "entries":
			return hasAny(`"process_group"`, `seq_id"`, `"pg_config"`)
		}
		s.Skip()
	}
	return false
}

func read(files []format.File, opts format.Options) (*format.Document, error) {
	if len(opts.Targets) > 0 {
		return nil, report.Error{Cause: finding.DumpsHaveNoTargets{}}
	}
	if err := refuseDuplicates(files); err != nil {
		return nil, err
	}
	dumps, errs := make([]*dump, len(files)), make([]error, len(files))
	firstErr := format.Each(len(files), opts.Progress, func(i int) error {
		if p, ok := files[i].Parsed.(parsed); ok {
			dumps[i], errs[i] = p.dump, p.err
		} else {
			dumps[i], errs[i] = parse(&files[i])
		}
		return errs[i]
	})
	if !slices.Contains(errs, nil) {
		return nil, firstErr
	}
	refuseBlank(dumps, errs)
	job := trace.Job{
		Source: finding.FlightRecorder, Given: opts.Groups, World: world,
		SkipShapes: opts.SkipShapes, SkipSettled: opts.SkipSettled,
	}
	groups, err := listMembers(dumps, &job)
	if err != nil {
		return nil, err
	}
	addCounters(dumps)
	var notes format.Notes
	var damage []string
	for i, rank := range ranksOf(files, dumps, &notes) {
		if errs[i] != nil {
			job.Unreadable, damage = append(job.Unreadable, rank), append(damage, errs[i].Error())
			continue
		}
		dumps[i].Rank = rank
		job.Traces = append(job.Traces, dumps[i].Trace)
	}
	settleGuesses(dumps)
	if damage != nil {
		notes.Add(finding.FilesLeftOut{Errors: damage, Ranks: job.Unreadable})
	}
	var b graph.Builder
	job.Align(&b, &notes)
	notes.Add(finding.DumpsComplete{})
	notes.Annotate(&b)
	g, err := b.Build()
	if err != nil {
		return nil, err
	}
	return &format.Document{Graph: g, Groups: groups}, nil
}
