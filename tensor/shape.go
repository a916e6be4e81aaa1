package tensor

import (
	"math"
	"slices"
	"strconv"
)

// A Shape lists a tensor's dimensions. A negative dimension is not known.
// A nil Shape is not known at all; an empty one is a scalar's.
type Shape []int64

// Known reports whether every dimension is known.
func (s Shape) Known() bool {
	return s != nil && !slices.ContainsFunc(s, func(d int64) bool { return d < 0 })
}

// Count returns the number of elements. It reports false if that is not known
// or does not fit in an int64.
func (s Shape) Count() (int64, bool) {
	if !s.Known() {
		return 0, false
	}
	if slices.Contains(s, 0) {
		return 0, true
	}
	n := int64(1)
	for _, d := range s {
		if n > math.MaxInt64/d {
			return 0, false
		}
		n *= d
	}
	return n, true
}

// String formats the shape as in "[8,?,64]", or as "?" if it is nil.
func (s Shape) String() string {
	if s == nil {
		return "?"
	}
	b := []byte{'['}
	for i, d := range s {
		if i > 0 {
			b = append(b, ',')
		}
		if d < 0 {
			b = append(b, '?')
		} else {
			b = strconv.AppendInt(b, d, 10)
		}
	}
	return string(append(b, ']'))
}
