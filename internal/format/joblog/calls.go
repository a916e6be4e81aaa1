package joblog

import (
	"encoding/binary"
	"fmt"
	"strconv"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/model/trace"
	"github.com/lockstep-sched/lockstep/tensor"
)

// These read the lines of NCCL_DEBUG_SUBSYS=COLL. A log may be nothing else, so they use no pattern.

// lose notes a call that cannot be read. Those after it would be out of step, in its process or, if
// that is not known, in any.
func (s *scanner) lose(p *process, folded bool) {
	if p != nil {
		p.cut = true
	} else {
		for _, p := range s.uncut {
			p.cut = true
		}
		s.uncut = nil
	}
	if s.lost == nil || folded && !s.lost.Folded {
		s.lost = &finding.LaunchesLost{Place: graph.Pos{File: s.name, Line: s.line}, Folded: folded}
	}
}

// ncclCall reads a message such as
//
//	Reduce: opCount 2 sendbuff 0x7f recvbuff 0x7f count 3 datatype 7 op 0 root 0 comm 0x56 [nranks=4] stream 0x57
//
// and returns how much of the text it took.
func (s *scanner) ncclCall(p *process, text string) (n int, isCall bool) {
	colon := strings.IndexByte(text[:min(len(text), 16)], ':')
	if colon < 0 || !strings.HasPrefix(text[colon:], opCount) {
		return 0, false
	}
	kind, known := ncclKinds[text[:colon]]
	if !known {
		if n = strings.Index(text, " stream "); n >= 0 && strings.HasSuffix(text[:colon], "Signal") { // it is one-sided
			return n, true
		}
		return 0, false // a proxy's own message, or damage
	}
	rest := text[colon+len(opCount):]
	counted, rest, _ := cutByte(rest, ' ')
	rest = skipField(skipField(rest, "sendbuff "), "recvbuff ")
	values := rest
	rest = skipField(skipField(skipField(skipField(rest, "count "), "datatype "), "op "), "root ")
	values = values[:len(values)-len(rest)]
	rest, hasComm := strings.CutPrefix(rest, "comm ")
	address, rest, _ := cutByte(rest, ' ')
	rest, hasSize := strings.CutPrefix(rest, "[nranks=")
	size, rest, closed := cutByte(rest, ']')
	op := -1
	if p != nil && hasComm && hasSize && closed {
		op = s.opOf(kind, text[:colon], values)
	}
	if op < 0 {
		s.lose(p, false)
		return 0, true
	}
	s.addCall(p, address, size, counted, op)
	if rest, ok := strings.CutPrefix(rest, " stream "); ok && len(rest) <= len("0x0123456789abcdef") {
		return len(text), true
	}
	return len(text) - len(rest), true
}

func cutByte(text string, c byte) (before, after string, found bool) {
	for i := range len(text) { // a field is too short for IndexByte to pay
		if text[i] == c {
			return text[:i], text[i+1:], true
		}
	}
	return text, "", false
}

// skipField returns what follows a name and its value, or nothing if the text does not start with that name.
func skipField(text, name string) string {
	if !strings.HasPrefix(text, name) {
		return ""
	}
	_, rest, _ := cutByte(text[len(name):], ' ')
	return rest
}

func (s *scanner) addCall(p *process, address, size, counted string, op int) {
	h := p.last
	if h == nil || h.address != address {
		h = p.live[address]
	}
	if h == nil {
		h = &handle{address: s.intern(address), slot: -1, size: rankOf(size), guessed: true}
		if counted != "0" || h.size < 1 { // its first calls are not here
			h.size = 0
		}
		p.add(h)
	}
	p.last, h.counts = h, h.counts || counted != "0"
	if kind := (*s.ops)[op].Kind; p.cut || kind.PointToPoint() && (*s.ops)[op].Tensors[0].Shape[0] == 0 {
		return
	}
	h.calls++
	p.tape = binary.AppendUvarint(binary.AppendUvarint(p.tape, uint64(h.index)), uint64(op))
	p.tape, p.lastLine = binary.AppendUvarint(p.tape, uint64(s.line-p.lastLine)), s.line
}

var (
	ncclKinds = map[string]graph.Kind{
		"Broadcast": graph.Broadcast, "Reduce": graph.Reduce, "AllGather": graph.AllGather,
		"ReduceScatter": graph.ReduceScatter, "AllReduce": graph.AllReduce, "Send": graph.Send, "Recv": graph.Recv,
		"AlltoAll": graph.AllToAll, "AllToAll": graph.AllToAll, "Gather": graph.Gather, "Scatter": graph.Scatter,
	}
	ncclTypes = []tensor.DType{
		tensor.Int8, tensor.Uint8, tensor.Int32, tensor.Uint32, tensor.Int64, tensor.Uint64,
		tensor.Float16, tensor.Float32, tensor.Float64, tensor.BFloat16, "float8_e4m3fn", "float8_e5m2",
	}
	// Higher numbers are reductions that the user made, which each process numbers for itself.
	ncclReductions = []tensor.Reduction{tensor.Sum, tensor.Prod, tensor.Max, tensor.Min, tensor.Avg}
)

// maxOps bounds the calls of one log that differ in their values.
const maxOps = 1 << 20

// opOf interns a call with values such as "count 3 datatype 7 op 0 root 0 ". It returns -1 if they are damaged.
func (s *scanner) opOf(kind graph.Kind, name, values string) int {
	s.opKey = append(append(s.opKey[:0], byte(kind)), values...)
	if index, ok := s.opIndex[string(s.opKey)]; ok {
		return index
	}
	words := strings.Fields(values)
	if len(words) != 8 {
		return -1
	}
	count, err := strconv.ParseUint(words[1], 10, 58)
	reduction, badReduction := strconv.Atoi(words[5])
	dtype, slot := number(words[3]), rankOf(words[7])
	if err != nil || badReduction != nil || dtype < 0 || slot < 0 {
		return -1
	}
	op := &trace.Op{Name: s.intern(name), Type: s.intern(name), Kind: kind, Root: trace.NoSlot, Peer: trace.Slot(slot)}
	op.Tensors = []trace.Tensor{{DType: tensor.DType("type " + strconv.Itoa(dtype)), Shape: tensor.Shape{int64(count)}}}
	if dtype < len(ncclTypes) {
		op.Tensors[0].DType = ncclTypes[dtype]
	}
	reduces := kind == graph.AllReduce || kind == graph.Reduce || kind == graph.ReduceScatter
	if reduces && 0 <= reduction && reduction < len(ncclReductions) {
		op.Reduce = ncclReductions[reduction]
	} else if reduces {
		op.Reduce = "user-made"
	}
	if kind.Rooted() {
		op.Root = trace.Slot(slot)
	}
	if len(*s.ops) == maxOps {
		s.err = fmt.Errorf("line %d: it holds more than the limit of %d different calls", s.line, maxOps)
	}
	s.opIndex[string(s.opKey)], *s.ops = len(*s.ops), append(*s.ops, op)
	return len(*s.ops) - 1
}
