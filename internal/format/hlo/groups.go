package hlo

import (
	"crypto/sha256"
	"slices"
)

// maxDevices bounds a module's devices, since a few bytes can name any number.
const maxDevices = 1 << 18

// idLists are replica groups or pairs as written. No lists means everyone.
type idLists struct {
	lists  [][]int
	digest [sha256.Size]byte // of the lists, in any order
	count  int               // one more than the greatest id
	size   int
}

// parseIDs reads any spelling of replica groups.
func parseIDs(text string) (*idLists, error) {
	s, ids := &scanner{src: text}, &idLists{}
	switch s.peek() {
	case 0:
	case '{':
		s.list('{', '}', func() { ids.lists = append(ids.lists, s.numbers('{', '}')) })
		if len(ids.lists) == 1 && len(ids.lists[0]) == 0 {
			ids.lists = nil
		}
	case '[':
		if dims, order := s.tiles(); len(dims) == 2 && s.err == nil {
			ids.lists = slices.Collect(slices.Chunk(order, dims[1]))
		} else {
			s.fail(0, "expected [groups,size] before <=")
		}
	default:
		ids.lists = s.mesh()
	}
	if s.peek() != 0 {
		s.unexpected("the end of the value")
	}
	for _, list := range ids.lists {
		if len(list) == 0 {
			s.fail(0, "a group is empty")
			break
		}
		ids.count, ids.size = max(ids.count, slices.Max(list)+1), ids.size+len(list)
	}
	ids.digest = digest(slices.SortedFunc(slices.Values(ids.lists), slices.Compare))
	return ids, s.err
}

func (s *scanner) numbers(open, shut byte) (list []int) {
	s.list(open, shut, func() { list = append(list, s.number(maxDevices)) })
	return list
}

// product multiplies dimensions, each of which must be positive.
func (s *scanner) product(dims []int) int {
	n := 1
	for _, d := range dims {
		if d == 0 || d > maxDevices/n {
			s.fail(s.pos, "the dimensions %v must give from 1 to %d devices", dims, maxDevices)
			return 1
		}
		n *= d
	}
	return n
}

// tiles reads "[dims]<=[shape]T(axes)" or "[dims]0,1,2", as shardings have too.
func (s *scanner) tiles() (dims, order []int) {
	dims = s.numbers('[', ']')
	if s.accept('<') {
		s.expect('=')
		order = s.iota()
	} else {
		for order = append(order, s.number(maxDevices)); s.accept(','); {
			order = append(order, s.number(maxDevices))
		}
	}
	if n := s.product(dims); n != len(order) {
		s.fail(s.pos, "%v holds %d devices, not %d", dims, n, len(order))
	}
	return dims, order
}

// iota reads "[shape]T(axes)": a count from 0, reshaped and transposed.
func (s *scanner) iota() []int {
	shape := s.numbers('[', ']')
	axes := upTo(len(shape))
	if s.accept('T') {
		given := s.numbers('(', ')')
		if !slices.Equal(slices.Sorted(slices.Values(given)), axes) {
			s.fail(s.pos, "T%v is no order of the axes of %v", given, shape)
		}
		axes = given
	}
	s.product(shape)
	if s.err != nil {
		return nil
	}
	strides, stride := make([]int, len(shape)), 1
	for i, d := range slices.Backward(shape) {
		strides[i], stride = stride, stride*d
	}
	order := []int{0}
	for _, i := range axes {
		order = axis{shape[i], strides[i]}.spread(order)
	}
	return order
}

// An axis is one digit of a device's place in a mesh.
type axis struct{ size, stride int }

// spread makes the axis the one that varies fastest.
func (a axis) spread(places []int) []int {
	if a.size == 1 {
		return places
	}
	spread := make([]int, 0, len(places)*a.size)
	for _, place := range places {
		for i := range a.size {
			spread = append(spread, place+i*a.stride)
		}
	}
	return spread
}

// mesh reads "mesh['a'=2,'b'=4], device_ids=(...) {'a','b':(1)2}".
func (s *scanner) mesh() [][]int {
	if !s.keyword("mesh") {
		s.unexpected("replica groups")
	}
	var names []string
	var sizes []int
	s.list('[', ']', func() {
		names = append(names, s.axisName())
		s.expect('=')
		sizes = append(sizes, s.number(maxDevices))
	})
	n := s.product(sizes)
	order := upTo(n)
	if s.accept(',') && s.keyword("device_ids") {
		s.expect('=')
		order = s.deviceIDs()
		if len(order) != n {
			s.fail(s.pos, "the mesh has %d devices, but device_ids has %d", n, len(order))
		}
	}
	if s.err != nil {
		return nil
	}
	axes, stride := map[string]axis{}, n
	for i, name := range names {
		stride /= sizes[i]
		axes[name] = axis{sizes[i], stride}
	}
	offsets := []int{0}
	s.list('{', '}', func() {
		if a := s.subAxis(axes); a.size <= n/len(offsets) {
			offsets = a.spread(offsets)
		} else {
			s.fail(s.pos, "the axes overlap")
		}
	})
	var groups [][]int
	taken := make([]bool, n)
	for first := 0; first < n && s.err == nil; first++ {
		if taken[first] {
			continue
		}
		group := make([]int, len(offsets))
		for i, offset := range offsets {
			if first+offset >= n || taken[first+offset] {
				s.fail(s.pos, "the axes overlap")
				return nil
			}
			group[i], taken[first+offset] = order[first+offset], true
		}
		groups = append(groups, group)
	}
	return groups
}

func (s *scanner) axisName() string {
	if c := s.peek(); c == '\'' || c == '"' {
		return s.quoted()
	}
	return s.name("an axis")
}

func (s *scanner) deviceIDs() []int {
	start := s.pos
	s.expect('(')
	if s.peek() != '[' {
		s.back(start, start)
		return s.numbers('(', ')')
	}
	defer s.expect(')')
	return s.iota()
}

// subAxis reads "'a'", or "'a':(before)size", which is a part of it.
func (s *scanner) subAxis(axes map[string]axis) axis {
	name := s.axisName()
	a, ok := axes[name]
	if !ok {
		s.fail(s.pos, "the mesh has no axis %q", name)
		return axis{1, 1}
	}
	if !s.accept(':') {
		return a
	}
	s.expect('(')
	before := s.number(maxDevices)
	s.expect(')')
	size := s.number(maxDevices)
	if outer := s.product([]int{before, size}); s.err == nil && a.size%outer == 0 {
		return axis{size, a.stride * a.size / outer}
	}
	s.fail(s.pos, "(%d)%d does not divide axis %q", before, size, name)
	return axis{1, 1}
}

func upTo(n int) []int {
	list := make([]int, n)
	for i := range list {
		list[i] = i
	}
	return list
}
