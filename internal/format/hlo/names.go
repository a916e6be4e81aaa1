package hlo

import "hash/maphash"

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
		t.grow()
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

func (t *names) grow() {
	old := t.slots
	t.slots = make([]slot, max(8, 4*len(old)))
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
