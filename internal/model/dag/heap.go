package dag

// A Heap is a priority queue. Unlike container/heap it does not box its
// elements, which would cost an allocation for every vertex.
type Heap[T any] struct {
	Compare func(a, b T) int
	items   []T
}

// Len returns the number of elements.
func (h *Heap[T]) Len() int { return len(h.items) }

// Min returns the least element.
func (h *Heap[T]) Min() T { return h.items[0] }

// Push adds an element.
func (h *Heap[T]) Push(v T) {
	i := len(h.items)
	h.items = append(h.items, v)
	for i > 0 && h.Compare(v, h.items[(i-1)/2]) < 0 {
		h.items[i], i = h.items[(i-1)/2], (i-1)/2
	}
	h.items[i] = v
}

// Pop removes and returns the least element.
func (h *Heap[T]) Pop() T {
	n := len(h.items) - 1
	least, last, i := h.items[0], h.items[n], 0
	for child := 1; child < n; child = 2*i + 1 {
		if child+1 < n && h.Compare(h.items[child+1], h.items[child]) < 0 {
			child++
		}
		if h.Compare(h.items[child], last) >= 0 {
			break
		}
		h.items[i], i = h.items[child], child
	}
	h.items[i] = last
	h.items = h.items[:n]
	return least
}
