// Package kineto reads the traces that PyTorch's profiler exports, one for each rank.
package kineto

import (
	"bytes"
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/format/jsonscan"
	"github.com/lockstep-sched/lockstep/internal/model/trace"
	"github.com/lockstep-sched/lockstep/tensor"
)

// A Profile is the collectives of one trace. It holds no pointer into the file's data.
type Profile struct {
	name             string
	rank, size       int // -1 and 0 if it is not of a distributed job
	groups           []group
	calls, transfers []call
	start            float64 // the time of its first call
	steps            []step
	ungrouped        bool // its calls name no group, as gloo's do not
}

type group struct {
	name, description string
	ranks             []int
}

type call struct {
	op       trace.Op
	group    string
	seq      int64 // 0 before PyTorch 2.5
	time     float64
	id       int64
	line     int
	peer     int // of a transfer, as a rank in the job; or -1
	finished bool
}

func byTime(a, b call) int { return cmp.Compare(a.time, b.time) }

// A step is the start of one that the program marked.
type step struct {
	number int
	time   float64
}

// Sniff tells a trace from the start of its file.
func Sniff(head []byte) bool {
	s := jsonscan.Scanner{Data: head}
	if s.Peek() != '{' {
		return false
	}
	for key := range s.Members() {
		switch key {
		case "distributedInfo", "deviceProperties":
			return true
		case "traceEvents":
			return bytes.Contains(head, []byte(`"cpu_op"`)) || bytes.Contains(head, []byte(`"schemaVersion"`))
		}
		s.Skip()
	}
	return false
}

type parser struct {
	jsonscan.Scanner
	*Profile
	lines   format.Lines
	kernels map[int64]bool // the calls that have one
	generic []call         // those that the dispatcher recorded, whatever the backend
}

// Parse reads one trace.
func Parse(f *format.File) (*Profile, error) {
	p := &parser{
		Scanner: jsonscan.Scanner{Data: f.Data}, Profile: &Profile{name: f.Name, rank: -1},
		lines: format.Lines{Data: f.Data}, kernels: map[int64]bool{},
	}
	for key := range p.Members() {
		switch key {
		case "distributedInfo":
			p.readJob()
		case "traceEvents":
			for offset := range p.Elements() {
				p.readEvent(offset)
			}
		default:
			p.Skip()
		}
	}
	p.End()
	if offset, err := p.Err(); err != nil {
		return nil, f.ErrorAt(offset, "%w", err)
	}
	if p.calls == nil && p.generic != nil {
		p.calls, p.ungrouped = p.generic, true
	}
	for i, c := range p.calls {
		p.calls[i].finished = p.ungrouped || p.kernels[c.id] || c.op.Kind == graph.Barrier
	}
	slices.SortStableFunc(p.calls, byTime)
	if len(p.calls) > 0 {
		p.start = p.calls[0].time
	}
	isTransfer := func(c call) bool { return c.op.Kind.PointToPoint() }
	p.transfers = slices.DeleteFunc(slices.Clone(p.calls), func(c call) bool { return !isTransfer(c) })
	p.calls = slices.DeleteFunc(p.calls, isTransfer)
	slices.SortStableFunc(p.steps, func(a, b step) int { return cmp.Compare(a.time, b.time) })
	return p.Profile, nil
}

// text reads any value, and returns it if it is a string or a number.
func (p *parser) text() string {
	switch {
	case p.Peek() == '"':
		return p.Text()
	case p.AtNumber():
		return whole(p.Number())
	}
	p.Skip()
	return ""
}

// whole undoes what a tool that rewrites a trace may do, which is to write 8 as 8.0.
func whole(number string) string { return strings.TrimSuffix(number, ".0") }

// rankNumber returns -1 for anything but a rank, or a number of them.
func (p *parser) rankNumber() int {
	if n, err := strconv.Atoi(p.text()); err == nil && 0 <= n && n < trace.MaxRanks {
		return n
	}
	return -1
}

func (p *parser) readJob() {
	for key := range p.Members() {
		switch {
		case key == "rank":
			p.rank = p.rankNumber()
		case key == "world_size":
			p.size = max(p.rankNumber(), 0)
		case key == "pg_config" && p.Peek() == '[':
			for range p.Elements() {
				p.readGroup()
			}
		default:
			p.Skip()
		}
	}
}

func (p *parser) readGroup() {
	var g group
	for key := range p.Members() {
		switch {
		case key == "pg_name":
			g.name = strings.Clone(p.text())
		case key == "pg_desc":
			g.description = strings.Clone(p.text())
		case key == "ranks" && p.Peek() == '[':
			for range p.Elements() {
				if rank := p.rankNumber(); rank >= 0 {
					g.ranks = append(g.ranks, rank)
				}
			}
		default:
			p.Skip()
		}
	}
	if g.description == "undefined" {
		g.description = ""
	}
	p.groups = append(p.groups, g)
}

func (p *parser) readEvent(offset int) {
	var name, category, time string
	var args jsonscan.Scanner
	for key := range p.Members() {
		switch key {
		case "name":
			name = p.text()
		case "cat":
			category = p.text()
		case "ts":
			time = p.text()
		case "args":
			args = p.Scanner
			p.Skip()
		default:
			p.Skip()
		}
	}
	at := func() float64 {
		t, _ := strconv.ParseFloat(time, 64)
		return t
	}
	number, isStep := strings.CutPrefix(name, "ProfilerStep#")
	switch {
	case category == "kernel" && strings.Contains(name, "ccl"):
		p.kernels[argumentsOf(args).number("External id")] = true
	case strings.HasPrefix(category, "gpu_"), category == "kernel": // these repeat what the CPU recorded
	case isStep:
		if n, err := strconv.Atoi(number); err == nil {
			p.steps = append(p.steps, step{n, at()})
		}
	case name == "record_param_comms":
		a := argumentsOf(args)
		p.add(&p.calls, a.op(), call{
			group: strings.Clone(a["Process Group Name"]), seq: a.number("Seq"), id: a.number("External id"),
			time: at(), peer: a.peer(),
		}, offset)
	case strings.HasPrefix(name, "c10d::"):
		p.add(&p.generic, argumentsOf(args).genericOp(strings.Clone(name)), call{time: at(), peer: -1}, offset)
	}
}

func (p *parser) add(to *[]call, op trace.Op, c call, offset int) {
	if op.Kind != graph.Compute { // as "wait" and "init" are
		c.op, c.line = op, p.lines.At(offset)
		*to = append(*to, c)
	}
}

// arguments are those of an event, as they are written.
type arguments map[string]string

func argumentsOf(s jsonscan.Scanner) arguments {
	a := arguments{}
	if s.Peek() != '{' {
		return a
	}
	for key := range s.Members() {
		if s.Peek() == '"' {
			a[key] = s.Text()
			continue
		}
		start := s.Pos
		s.Skip()
		if _, err := s.Err(); err == nil {
			a[key] = whole(format.String(s.Data[start:s.Pos]))
		}
	}
	return a
}

// number returns 0 for what is none.
func (a arguments) number(key string) int64 {
	n, _ := strconv.ParseUint(a[key], 10, 48)
	return int64(n)
}

// peer returns -1 where the profiler records none, as that of PyTorch 2.4 does not.
func (a arguments) peer() int {
	if n, err := strconv.Atoi(cmp.Or(a["Dst Rank"], a["Src Rank"])); err == nil {
		return n
	}
	return -1
}

func newOp(name string) trace.Op {
	op := trace.Op{Type: name, Root: trace.NoSlot}
	op.Kind, op.Name = format.TorchOp(name)
	return op
}

// op reads a call that NCCL's backend recorded.
func (a arguments) op() trace.Op {
	op := newOp(strings.Clone(a["Collective name"]))
	in, out := a.number("In msg nelems"), a.number("Out msg nelems")
	operand := trace.Tensor{DType: format.TorchDType(strings.Clone(a["dtype"])), Shape: tensor.Shape{in}}
	switch {
	case op.Kind == graph.Barrier:
		return op
	// The two that take a list of tensors allow each rank another size.
	case in == 0 && a["In msg nelems"] != "0", op.Kind == graph.Gather, op.Kind == graph.Scatter,
		op.Type == "all_gather", op.Type == "reduce_scatter":
		operand.Shape = nil
	case op.Kind == graph.AllToAll:
		members := a.number("Group size")
		send, recv := splits(a["In split size"], in, members), splits(a["Out split size"], out, members)
		if op.Splits = [2][]int64{send, recv}; send == nil || recv == nil {
			op.Splits, operand.Shape = [2][]int64{}, nil
		}
	}
	op.Tensors = []trace.Tensor{operand}
	return op
}

// splits turns a list of rows, such as "[6, 2]", into elements. An empty list means equal parts. It
// returns nil for one that the profiler has cut short.
func splits(list string, total, members int64) []int64 {
	rows, ok := numbers(list)
	if ok && len(rows) == 0 && members <= maxListed {
		rows = slices.Repeat([]int64{1}, int(members))
	}
	sum := int64(0)
	for _, n := range rows {
		sum += n
	}
	if !ok || int64(len(rows)) != members || total%max(sum, 1) != 0 || sum == 0 && total > 0 {
		return nil
	}
	for i := range rows {
		rows[i] *= total / max(sum, 1)
	}
	return rows
}

// maxListed is how many items of a list the profiler keeps.
const maxListed = 30

func numbers(list string) (found []int64, ok bool) {
	found = []int64{}
	for word := range strings.FieldsFuncSeq(list, func(r rune) bool { return strings.ContainsRune("[], \t\r\n", r) }) {
		n, err := strconv.ParseUint(whole(word), 10, 40)
		if err != nil {
			return nil, false
		}
		found = append(found, int64(n))
	}
	return found, true
}

// genericOp reads a call such as "c10d::allreduce_". If shapes were recorded, the first argument of
// those that work in place is their list of tensors.
func (a arguments) genericOp(name string) trace.Op {
	op := newOp(name)
	if op.Kind != graph.AllReduce && op.Kind != graph.Broadcast && op.Kind != graph.Reduce {
		return op
	}
	s := jsonscan.Scanner{Data: []byte(a["Input Dims"])}
	for range s.Elements() {
		for start := range s.Elements() {
			s.Skip()
			if _, err := s.Err(); err != nil || s.Data[start] != '[' {
				return newOp(name)
			}
			shape, _ := numbers(string(s.Data[start:s.Pos]))
			op.Tensors = append(op.Tensors, trace.Tensor{Shape: shape})
		}
		break
	}
	return op
}
