package backend

// A Queue is a FIFO ring whose slots are reused as they are, so that slices
// inside an element keep their capacity and a steady stream does not allocate.
type Queue[T any] struct {
	slots   []T // a power of two of them
	head, n int
}

// Len returns the number of elements.
func (q *Queue[T]) Len() int { return q.n }

// At returns the i'th oldest element. The pointer is good until the next Push.
func (q *Queue[T]) At(i int) *T { return &q.slots[(q.head+i)&(len(q.slots)-1)] }

// Push appends a slot, which holds whatever it last held, and returns it.
func (q *Queue[T]) Push() *T {
	if q.n == len(q.slots) {
		grown := make([]T, max(1, 2*q.n))
		copy(grown[copy(grown, q.slots[q.head:]):], q.slots[:q.head])
		q.slots, q.head = grown, 0
	}
	q.n++
	return q.At(q.n - 1)
}

// Pop drops the oldest element.
func (q *Queue[T]) Pop() {
	q.head = (q.head + 1) & (len(q.slots) - 1)
	q.n--
}
