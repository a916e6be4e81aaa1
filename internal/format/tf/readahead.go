package tf

import "slices"

// A readAhead reads the collectives of a large, plain graph on another
// processor, while the first adds the nodes.
type readAhead struct {
	full  chan []member
	batch []member
	err   error // valid once full is closed
}

// readAhead starts one, if it can be done and pays. The caller must then take
// each collective, in order, and wait.
func (c *copier) readAhead() *readAhead {
	// Only one goroutine may follow shapes, and an Nccl op is read as it is added.
	if c.len() < 4*nodeGrain || !c.r.opts.SkipShapes || c.plan.copied != nil || c.caller != nil ||
		slices.ContainsFunc(c.file.symbols.ops, func(t *opType) bool { return t.family == ncclFamily }) {
		return nil
	}
	// Collectives crowd into the backward pass, so a long lead keeps both busy.
	const size = 256
	queued := min(1+int(c.plan.size.ops)/(2*size), 14)
	a, other := &readAhead{full: make(chan []member, queued)}, *c
	go func() {
		defer close(a.full)
		ring := make([][size]member, queued+2) // one more is being filled, and one used
		i, n := 0, 0
		for v := range other.len() {
			if other.op(v).role != collectiveRole {
				continue
			}
			other.readMember(v, &ring[i][n])
			n++
			if n == size {
				a.full <- ring[i][:]
				i, n = (i+1)%len(ring), 0
			}
		}
		a.full <- ring[i][:n]
		a.err = other.err
	}()
	return a
}

func (a *readAhead) next() *member {
	if len(a.batch) == 0 {
		a.batch = <-a.full
	}
	m := &a.batch[0]
	a.batch = a.batch[1:]
	return m
}

func (a *readAhead) wait() error {
	<-a.full // perhaps an empty batch
	<-a.full
	return a.err
}
