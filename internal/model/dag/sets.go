package dag

// Sets is a union-find structure. The least element of a set names it.
type Sets[V ID] []V

// NewSets returns n sets of one element.
func NewSets[V ID](n int) Sets[V] {
	s := make(Sets[V], n)
	for i := range s {
		s[i] = V(i)
	}
	return s
}

// Find returns the name of v's set.
func (s Sets[V]) Find(v V) V {
	for s[v] != v {
		s[v] = s[s[v]]
		v = s[v]
	}
	return v
}

// Union joins two sets, and reports whether they were apart.
func (s Sets[V]) Union(a, b V) bool {
	a, b = s.Find(a), s.Find(b)
	s[max(a, b)] = min(a, b)
	return a != b
}

// Number gives each element the dense number of its set. It uses up s.
func (s Sets[V]) Number() (class []Vertex, n int) {
	// A parent is less than its children, so it has been renumbered before them.
	for v, parent := range s {
		if int(parent) == v {
			s[v] = V(n)
			n++
		} else {
			s[v] = s[parent]
		}
	}
	return Retype[Vertex](s), n
}
