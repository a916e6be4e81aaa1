// Package recordtest writes the records of made-up jobs, for tests and benchmarks.
package recordtest

import (
	"fmt"
	"time"

	"github.com/lockstep-sched/lockstep/internal/format/record"
	"github.com/lockstep-sched/lockstep/internal/model/live"
)

// A Job is some processes with one clock, which each record moves on a little.
type Job struct {
	Now   live.Time
	Ranks []*Process // of the latest attempt
	All   []*Process
	// Together is what the ranks of later attempts say as they join.
	Together bool
}

// A Process is the records of one rank. Group 0 holds all ranks.
type Process struct {
	ID   string
	Data []byte
	// Starts holds the offset of each segment in Data, unless Data has been taken away.
	Starts []int

	job     *Job
	world   live.World
	groups  []live.GroupSpec
	ids     map[string]uint32
	counts  [record.Origin + 1]uint32
	calls   int64
	segment int
}

// NewJob starts some ranks.
func NewJob(size int, streamed bool) *Job {
	j := &Job{Now: 1_700_000_000 * time.Second}
	j.Restart(size, streamed)
	return j
}

// Restart starts the ranks again, a while later.
func (j *Job) Restart(size int, streamed bool) {
	j.Now, j.Ranks = j.Now+5*time.Second, nil
	for rank := range size {
		p := &Process{ID: fmt.Sprint("p", len(j.All)), job: j, segment: -1}
		p.world = live.World{Job: "29500", Rank: rank, Size: size, Time: j.Now, Together: j.Together}
		p.groups = []live.GroupSpec{{Name: "0", Streamed: streamed}}
		p.NextSegment()
		j.Ranks, j.All = append(j.Ranks, p), append(j.All, p)
	}
}

func (p *Process) now() live.Time {
	p.job.Now += time.Microsecond
	return p.job.Now
}

// Add adds a record with a body of JSON.
func (p *Process) Add(t record.Type, fields any) { p.Data = record.Append(p.Data, t, fields) }

// NextSegment starts a segment.
func (p *Process) NextSegment() {
	p.segment++
	p.Starts, p.ids, p.counts = append(p.Starts, len(p.Data)), map[string]uint32{}, [record.Origin + 1]uint32{}
	info := live.Info{ID: p.ID, Host: fmt.Sprint("host", p.world.Rank/8)}
	p.Add(record.Begin, record.BeginFields{Info: info, Segment: p.segment, Calls: p.calls, Time: p.now()})
	p.Add(record.Join, p.world)
	for id, spec := range p.groups {
		p.Add(record.Group, record.GroupFields{ID: id, GroupSpec: spec})
	}
}

// Group declares a further group, and returns its number.
func (p *Process) Group(name string, members ...int) int {
	p.groups = append(p.groups, live.GroupSpec{Name: name, Members: members, Streamed: p.groups[0].Streamed})
	id := len(p.groups) - 1
	p.Add(record.Group, record.GroupFields{ID: id, GroupSpec: p.groups[id]})
	return id
}

// A Call is all that the records say of one. The zero Call is an all-reduce in group 0, from line 0.
type Call struct {
	Group int
	record.OpFields
	record.OriginFields
	Line     int
	Branches [][2]int64
	Variable string
	Step     int32
	Flags    live.Flags
}

// Floats returns one operand.
func Floats(n int) []record.Tensor {
	return []record.Tensor{{DType: "float32", Shape: []int64{int64(n)}}}
}

// Frames returns a stack in the user's script.
func Frames(line int) []live.Frame {
	return []live.Frame{{File: "train.py", Line: line, Function: "main", Role: live.User}}
}

func (p *Process) define(t record.Type, fields any, of uint32) uint32 {
	key := string(record.Append(nil, t, fields, of))
	if p.ids[key] == 0 {
		p.counts[t]++
		p.ids[key], p.Data = p.counts[t], record.Append(p.Data, t, fields, p.counts[t], of)
	}
	return p.ids[key]
}

// Define adds what a call refers to.
func (p *Process) Define(c Call) (op, origin uint32) {
	if c.Kind == "" {
		c.Kind = "allreduce"
	}
	c.Name = c.Kind
	stack := record.StackFields{Frames: Frames(c.Line), Chosen: 1, Variable: c.Variable}
	stack.Frames[0].Branches = c.Branches
	op = p.define(record.Op, c.OpFields, uint32(c.Group))
	return op, p.define(record.Origin, c.OriginFields, p.define(record.Stack, stack, 0))
}

// Issue adds a call.
func (p *Process) Issue(c Call) {
	op, origin := p.Define(c)
	p.Data, p.calls = record.AppendCall(p.Data, op, origin, c.Flags, c.Step, p.now()), p.calls+1
	if c.Peer == nil && c.Kind != "make" {
		p.groups[c.Group].Calls++
	}
}

// Block adds a call, and the start of the wait for it.
func (p *Process) Block(c Call) {
	p.Issue(c)
	p.Data = record.AppendMark(p.Data, record.Wait, 0, 0, p.now())
}

// End ends the latest call.
func (p *Process) End(outcome live.Outcome) {
	p.Data = record.AppendMark(p.Data, record.Done, 0, outcome, p.now())
}

// Run adds calls, each of which returns.
func (p *Process) Run(calls ...Call) {
	for _, c := range calls {
		if p.Block(c); p.groups[0].Streamed {
			p.End(live.Queued)
		} else {
			p.End(live.Finished)
		}
	}
}

// Stand says where the threads are.
func (p *Process) Stand(fields record.StandFields) {
	p.Data = record.AppendStand(p.Data, fields, p.now())
}

// Exit ends the program and the process.
func (p *Process) Exit(e live.End) {
	e.Time = p.now()
	p.Add(record.Exit, e)
	p.Vanish()
}

// Vanish ends the process without a word.
func (p *Process) Vanish() { p.Add(record.Gone, record.GoneFields{Time: p.now()}) }

// Files returns the content of each segment's file.
func (p *Process) Files() (files [][]byte) {
	for i, start := range p.Starts {
		end := len(p.Data)
		if i+1 < len(p.Starts) {
			end = p.Starts[i+1]
		}
		files = append(files, append(record.Header(), p.Data[start:end]...))
	}
	return files
}
