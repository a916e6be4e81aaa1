package hlo

import (
	"hash/maphash"
	"math/bits"
)

// names finds the instructions of one computation. It is an open hash table of
// their indexes, a quarter the size of a map, in which parsing spent a fifth of
// its time.
type names struct {
	slots []slot
	count int
}

type slot struct {
	hash uint32
	id   int32 // one more than the index, or 0 if the slot is free
}

var seed = maphash.MakeSeed()

// find returns the slot that holds a name, or the one in which it belongs.
func (t *names) find(body []instruction, name string) *slot {
	if 2*t.count >= len(t.slots) {
		t.grow(cap(body))
	}
	hash, mask := uint32(maphash.String(seed, name)), uint32(len(t.slots)-1)
	for i := hash; ; i++ {
		switch s := &t.slots[i&mask]; {
		case s.id == 0:
			s.hash = hash
			return s
		case s.hash == hash && body[s.id-1].name == name:
			return s
		}
	}
}

// add enters the last instruction, and reports whether its name is new.
func (t *names) add(body []instruction) bool {
	s := t.find(body, body[len(body)-1].name)
	fresh := s.id == 0
	s.id, t.count = int32(len(body)), t.count+1
	return fresh
}

// grow is given a bound on the computation's size, or else a guess that is too low.
func (t *names) grow(expected int) {
	old, size := t.slots, max(8, 4*len(t.slots))
	if len(old) >= 2048 { // so large a computation is most of its piece
		size = max(2*len(old), 1<<bits.Len(uint(2*expected)))
	}
	t.slots = make([]slot, size)
	mask := uint32(len(t.slots) - 1)
	for _, s := range old {
		if s.id == 0 {
			continue
		}
		i := s.hash
		for t.slots[i&mask].id != 0 {
			i++
		}
		t.slots[i&mask] = s
	}
}
