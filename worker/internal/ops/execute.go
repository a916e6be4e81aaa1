package ops

import (
	"cmp"
	"context"
	"slices"

	"github.com/lockstep-sched/lockstep/internal/text"
	"github.com/lockstep-sched/lockstep/tensor"
	"github.com/lockstep-sched/lockstep/worker/internal/wire"
)

// link gives each node its successors, and refuses a cycle.
func (p *program) link() error {
	for id, n := range p.nodes {
		for _, from := range slices.Concat(n.inputs, n.after) {
			p.nodes[from].next = append(p.nodes[from].next, id)
		}
	}
	f := p.start()
	for i := 0; i < len(f.ready); i++ {
		f.release(f.ready[i])
	}
	if id := slices.IndexFunc(f.needs, func(n int) bool { return n > 0 }); id >= 0 {
		return invalid("%s: %v can never run, since the function has a cycle", text.Name(p.name), p.nodes[id])
	}
	return nil
}

// A frontier tracks which nodes may run. Those that have run stay in ready.
type frontier struct {
	*program
	needs, ready []int
}

func (p *program) start() *frontier {
	f := &frontier{p, make([]int, len(p.nodes)), make([]int, 0, len(p.nodes))}
	for id, n := range p.nodes {
		f.needs[id] = len(n.inputs) + len(n.after)
		if f.needs[id] == 0 {
			f.ready = append(f.ready, id)
		}
	}
	return f
}

func (f *frontier) release(id int) {
	for _, next := range f.nodes[id].next {
		f.needs[next]--
		if f.needs[next] == 0 {
			f.ready = append(f.ready, next)
		}
	}
}

type outcome struct {
	id    int
	value Value
	err   error
}

// execute follows the program's edges and nothing else. Kernels that compute run
// here, one at a time, and each that waits has a goroutine.
func (c *Call) execute(ctx context.Context, args []Value) ([]Value, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var (
		f        = c.program.start()
		values   = make([]Value, len(f.nodes))
		outcomes = make(chan outcome)
		waiting  int
		failure  error
	)
	copy(values, args)
	settle := func(o outcome) {
		if o.err != nil {
			failure = cmp.Or(failure, o.err)
			cancel(failure)
			return
		}
		values[o.id] = o.value
		f.release(o.id)
	}
	for next := 0; waiting > 0 || next < len(f.ready) && failure == nil; {
		if next == len(f.ready) || failure != nil {
			settle(<-outcomes)
			waiting--
			continue
		}
		id := f.ready[next]
		next++
		n := f.nodes[id]
		in := make([]Value, len(n.inputs))
		for i, from := range n.inputs {
			in[i] = values[from]
		}
		invoke := func() outcome {
			v, err := c.invoke(ctx, n, in)
			return outcome{id, v, err}
		}
		switch {
		case ctx.Err() != nil:
			failure = wire.Cause(ctx)
		case n.kernel == nil:
			f.release(id)
		case n.kernel.waits:
			waiting++
			go func() { outcomes <- invoke() }()
		default:
			settle(invoke())
		}
	}
	if failure != nil {
		c.abandon(values, failure)
		return nil, failure
	}
	results := make([]Value, len(f.results))
	for i, id := range f.results {
		results[i] = values[id]
	}
	return results, nil
}

// abandon frees the peers, in other calls, of the collectives that a failed call
// did not finish.
func (c *Call) abandon(values []Value, cause error) {
	p := c.program
	for id, n := range p.nodes {
		if n.kernel == nil || n.kernel.form == nil || n.closed || values[id].Tensor != nil {
			continue
		}
		key, err := n.kernel.form.number(n, groupKey, func(i int) *tensor.Tensor {
			if source := p.source(n, i); source >= 0 {
				return values[source].Tensor
			}
			return nil
		})
		if n.group != nil {
			key, err = *n.group, nil
		}
		if err == nil {
			c.env.Lanes.Break(key, cause)
		}
	}
}
