package dag

import "slices"

// A rankQueue yields the vertex of the least rank. Where all of a graph's ops are ready
// at once, one sort of them is much quicker than a heap, so a flood goes into a sorted run.
type rankQueue[V ID] struct {
	tie   func(a, b V) int
	fresh []ranked[V] // pushed since the last pop
	run   []ranked[V]
	heap  Heap[ranked[V]]
}

type ranked[V ID] struct {
	rank Rank
	v    V
}

func (q *rankQueue[V]) compare(a, b ranked[V]) int {
	switch {
	case a.rank < b.rank:
		return -1
	case a.rank > b.rank:
		return 1
	}
	return q.tie(a.v, b.v)
}

func (q *rankQueue[V]) len() int { return len(q.fresh) + len(q.run) + q.heap.Len() }

func (q *rankQueue[V]) push(rank Rank, v V) { q.fresh = append(q.fresh, ranked[V]{rank, v}) }

func (q *rankQueue[V]) pop() V {
	const flood = 256
	if q.heap.Compare == nil {
		q.heap.Compare = q.compare
	}
	if len(q.fresh) >= flood && len(q.run) == 0 {
		q.run, q.fresh = q.fresh, nil
		slices.SortFunc(q.run, q.heap.Compare)
	}
	for _, e := range q.fresh {
		q.heap.Push(e)
	}
	q.fresh = q.fresh[:0]
	if len(q.run) == 0 || q.heap.Len() > 0 && q.compare(q.heap.Min(), q.run[0]) < 0 {
		return q.heap.Pop().v
	}
	v := q.run[0].v
	q.run = q.run[1:]
	return v
}
