package dag

// Sets is a union-find structure. The least element of a set names it.
type Sets []int32

// NewSets returns n sets of one element.
func NewSets(n int) Sets {
	s := make(Sets, n)
	for i := range s {
		s[i] = int32(i)
	}
	return s
}

// Find returns the name of v's set.
func (s Sets) Find(v int32) int32 {
	for s[v] != v {
		s[v] = s[s[v]]
		v = s[v]
	}
	return v
}

// Union joins two sets, and reports whether they were apart.
func (s Sets) Union(a, b int32) bool {
	a, b = s.Find(a), s.Find(b)
	s[max(a, b)] = min(a, b)
	return a != b
}

// Number gives each element the dense number of its set. It uses up s.
func (s Sets) Number() (class []int32, n int) {
	// A parent is less than its children, so it has been renumbered before them.
	for v, parent := range s {
		if int(parent) == v {
			s[v] = int32(n)
			n++
		} else {
			s[v] = s[parent]
		}
	}
	return s, n
}
