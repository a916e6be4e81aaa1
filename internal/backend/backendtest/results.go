package backendtest

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/internal/backend"
	"github.com/lockstep-sched/lockstep/internal/backend/kernel"
	"github.com/lockstep-sched/lockstep/tensor"
)

// Run runs the cases in which every op ends. Lanes of one rank must be able to
// progress independently.
func (s Subject) Run(t *testing.T) {
	s.each(t, "types and reductions", false, func(r *rank) {
		for _, dtype := range kernel.Types {
			for _, how := range kernel.Reductions {
				for kind := backend.AllReduce; kind <= backend.Reduce; kind++ {
					if kind == backend.AllReduce || kind.Reduces() && how == tensor.Avg || how == tensor.Sum {
						r.collective(backend.Op{Kind: kind, DType: dtype, Reduce: how, Count: 67, Peer: 1}, false)
					}
				}
			}
		}
	})
	s.each(t, "groups and sizes", false, func(r *rank) {
		for group, members := range r.groups {
			for kind := backend.AllReduce; kind <= backend.Reduce && slices.Contains(members, r.id); kind++ {
				for _, count := range []int{0, 1, 9001} {
					op := backend.Op{
						Kind: kind, Group: group, DType: tensor.Float32, Reduce: tensor.Sum, Count: count,
						Peer: r.n - 1,
					}
					r.collective(op, group != all && (kind == backend.AllReduce || kind.Rooted()))
				}
			}
		}
	})
	s.each(t, "a batch's transfers progress independently", false, func(r *rank) {
		next, previous := (r.id+1)%r.n, (r.id+r.n-1)%r.n
		for _, count := range []int{3, 20001} {
			first := r.op(backend.Recv, reversed, previous, count, -1)
			second := r.op(backend.Recv, reversed, previous, count, -1)
			r.do(r.op(backend.Send, reversed, next, count, r.id), r.op(backend.Send, reversed, next, count, 100+r.id),
				first, second)
			r.holds("first transfer", first, previous)
			r.holds("second transfer", second, 100+previous)
		}
		self := r.op(backend.Recv, all, r.id, 5, -1)
		r.do(self, r.op(backend.Send, all, r.id, 5, 7))
		r.holds("transfer to itself", self, 7)
	})
	s.each(t, "a batch faces plain ops", false, func(r *rank) {
		if r.id > 1 {
			return
		}
		for _, back := range []int{all, reversed} { // the group of the transfer to rank 0
			out, in := r.op(backend.Send, all, 1, 9, 5), r.op(backend.Recv, back, 1, 9, -1)
			if r.id == 0 {
				r.do(in, out)
			} else {
				in, out = r.op(backend.Recv, all, 0, 9, -1), r.op(backend.Send, back, 0, 9, 6)
				r.do(in)
				r.do(out)
			}
			r.holds("transfer", in, 6-r.id)
		}
	})
	s.each(t, "a lane is a queue", false, func(r *rank) {
		op := r.op(backend.AllReduce, all, 0, 10000, 1)
		r.issue(op)
		for i := range 300 {
			r.issue(backend.Op{Kind: backend.Barrier, Group: i % 2})
		}
		r.issue(op, op)
		r.do(op)
		r.holds("four sums in a row", op, r.n*r.n*r.n*r.n)
	})
	s.each(t, "swapped ops of one size mix their data", false, func(r *rank) {
		a, b := r.op(backend.AllReduce, all, 0, 8, 1), r.op(backend.AllReduce, all, 0, 8, 100)
		if r.id == 0 {
			a, b = b, a
		}
		r.do(a)
		r.do(b)
		r.holds("first sum", a, 100+(r.n-1))
		r.holds("second sum", b, 1+100*(r.n-1))
	})
	s.each(t, "a lane for each group", true, func(r *rank) {
		a, b := r.op(backend.AllReduce, all, 0, 8, 1), r.op(backend.AllReduce, reversed, 0, 8, 100)
		first, second := a, b
		if r.id == 0 && !s.Hardware {
			first, second = b, a
		}
		wait := r.issue(first)
		r.do(second)
		r.must(wait(r.ctx))
		r.holds("one group's sum", a, r.n)
		r.holds("the other's", b, 100*r.n)
	})
	s.each(t, "bad use is refused", false, refusals)
}

// input is small enough that every type holds the sum or product of eight exactly.
func input(dtype tensor.DType, position, i int) float64 {
	if (position+i)%4 != 0 {
		return 1
	}
	v := float64(2 + (i+position/4)%7)
	if dtype[0] == 'u' || i%3 != 0 {
		return v
	}
	return -2
}

func reduced(op backend.Op, n, i int) float64 {
	v := input(op.DType, 0, i)
	for position := 1; position < n; position++ {
		x := input(op.DType, position, i)
		switch op.Reduce {
		case tensor.Prod:
			v *= x
		case tensor.Max:
			v = max(v, x)
		case tensor.Min:
			v = min(v, x)
		default:
			v += x
		}
	}
	if op.Reduce == tensor.Avg {
		v /= float64(n)
		if strings.Contains(string(op.DType), "int") {
			v = math.Trunc(v)
		}
	}
	return v
}

// collective runs one op, and checks it against its definition.
func (r *rank) collective(op backend.Op, inPlace bool) {
	members, t := r.groups[op.Group], op.DType
	n, me := len(members), slices.Index(members, r.id)
	in, out := op.Sizes(r.id, n)
	if inPlace {
		in = max(in, out)
	}
	own := func(i int) float64 { return input(t, me, i) }
	op.In = r.buffer(t, in/t.Size(), own)
	op.Out = op.In
	if !inPlace {
		op.Out = r.buffer(t, out/t.Size(), constant(99))
	}
	r.do(op)

	what, tolerance := fmt.Sprintf("%v %v of %d %v in group %v", op.Kind, op.Reduce, op.Count, t, members), 0.0
	if op.Reduce == tensor.Avg {
		tolerance = 0.02 // NCCL scales before it sums, and bfloat16 has 8 bits
	}
	if out > 0 {
		r.expect(what, op.Out, t, tolerance, func(i int) float64 {
			switch op.Kind {
			case backend.AllGather:
				return input(t, i/op.Count, i%op.Count)
			case backend.AllToAll:
				return input(t, i/op.Count, me*op.Count+i%op.Count)
			case backend.Broadcast:
				return input(t, slices.Index(members, op.Peer), i)
			case backend.ReduceScatter:
				return reduced(op, n, me*op.Count+i)
			}
			return reduced(op, n, i)
		})
	}
	if !inPlace || out == 0 {
		r.expect(what+": the input", op.In, t, 0, own)
	}
	op.In.Free()
	op.Out.Free()
}

func refusals(r *rank) {
	good, lane := r.op(backend.AllReduce, all, 0, 4, 1), r.job.Lane(r.id, all)
	freed := r.buffer(tensor.Int32, 4, constant(0))
	freed.Free()
	for want, spoil := range map[string]func(*backend.Op){
		"unknown kind":              func(op *backend.Op) { op.Kind = 0 },
		"is not a member":           func(op *backend.Op) { op.Group = 9 },
		"rank -1 is not a member":   func(op *backend.Op) { op.Kind, op.Peer = backend.Send, -1 },
		"unsupported type":          func(op *backend.Op) { op.DType = "complex64" },
		"unsupported reduction":     func(op *backend.Op) { op.Reduce = "xor" },
		"out of range":              func(op *backend.Op) { op.Count = -1 },
		"16 bytes, and 20":          func(op *backend.Op) { op.Count++ },
		"no output buffer":          func(op *backend.Op) { op.Out = nil },
		"holds 0 bytes":             func(op *backend.Op) { op.In = freed },
		"another rank or job":       func(op *backend.Op) { op.In = &backend.Memory{Data: make([]byte, 16)} },
		"must be different buffers": func(op *backend.Op) { op.Kind, op.Count = backend.AllToAll, 4/r.n },
	} {
		bad := good
		spoil(&bad)
		if bad.Count == 0 {
			continue
		}
		if _, err := lane.Issue([]backend.Op{good, bad}); err == nil || !strings.Contains(err.Error(), want) {
			r.Errorf("got %v, want an error with %q", err, want)
		}
	}
	_, empty := lane.Issue(nil)
	_, negative := r.job.Alloc(r.id, -1)
	_, outsider := r.job.Alloc(r.n, 1)
	for what, err := range map[string]error{
		"an empty batch": empty, "a negative size": negative, "a rank outside the job": outsider,
		"a long write": good.In.Write(make([]byte, 17)), "a long read": good.In.Read(make([]byte, 17)),
		"a ticket never issued": lane.Wait(r.ctx, 5),
	} {
		if err == nil {
			r.Errorf("%s was accepted", what)
		}
	}
	if r.job.Lane(r.id, 9) != nil || r.job.Lane(r.n, all) != nil {
		r.Error("got a lane for a group or rank that does not exist")
	}
	r.do(good)
	r.holds("the sum after the refusals", good, r.n)
}
