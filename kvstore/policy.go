package kvstore

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"unicode/utf8"
)

// A Policy splits a tensor's rows into consecutive parts, one for each owner.
// It never changes.
type Policy struct {
	name string
	ends []int64
}

// NewPolicy returns the policy whose part i has sizes[i] rows. DGL names its
// policies "node~TYPE" and "edge~TYPE"; here any name will do.
func NewPolicy(name string, sizes ...int64) (*Policy, error) {
	if name == "" || !utf8.ValidString(name) || len(sizes) == 0 {
		return nil, fail("policy", name, errors.New("needs a UTF-8 name and at least one part"))
	}
	p := &Policy{name: name}
	end := int64(0)
	for part, size := range sizes {
		if size < 0 || size > math.MaxInt64-end {
			return nil, fail("policy", name, fmt.Errorf("part %d cannot have %d rows", part, size))
		}
		end += size
		p.ends = append(p.ends, end)
	}
	return p, nil
}

// Name returns the name under which a store records the policy.
func (p *Policy) Name() string { return p.name }

// Rows returns the number of rows in all the parts.
func (p *Policy) Rows() int64 { return p.start(len(p.ends)) }

// Sizes returns the number of rows in each part.
func (p *Policy) Sizes() []int64 {
	sizes := make([]int64, len(p.ends))
	for part, end := range p.ends {
		sizes[part] = end - p.start(part)
	}
	return sizes
}

// Locate returns the part that owns a row, and the row's ID within that part.
func (p *Policy) Locate(id int64) (owner int, local int64, err error) {
	if id < 0 || id >= p.Rows() {
		return 0, 0, fail("policy", p.name, fmt.Errorf("ID %d is not among its %d rows", id, p.Rows()))
	}
	owner, _ = slices.BinarySearch(p.ends, id+1)
	return owner, id - p.start(owner), nil
}

func (p *Policy) start(part int) int64 {
	if part == 0 {
		return 0
	}
	return p.ends[part-1]
}
