package joblog

import (
	"fmt"
	"slices"
)

// Some lines give a rank's number in its group, and do not say which group that is. Frameworks make
// their groups as slices of a device mesh, whose members are evenly spaced: with a stride of 2 and a size
// of 4, ranks 0-7 have the slots 0, 0, 1, 1, 2, 2, 3, 3. If only one stride fits, it sorts the ranks into groups.

// A seat is a rank's slot in some group.
type seat struct{ rank, slot int }

// first returns the first member of its group.
func (s seat) first(stride int) int { return s.rank - s.slot*stride }

// maxKinds bounds the kinds of group, such as those for tensors and for data, that are sorted out in one run.
const maxKinds = 64

// strideOf returns the only stride that fits some seats in groups of at least one size, or 0.
// The size of the job may be 0, for one that is not known.
func strideOf(seats []seat, atLeast, job int) (only int) {
	widest := 0
	for _, s := range seats {
		if atLeast = max(atLeast, s.slot+1); s.slot > 0 && (widest == 0 || s.rank/s.slot < widest) {
			widest = s.rank / s.slot
		}
	}
	for stride := 1; stride <= widest; stride++ {
		if !fits(seats, stride, atLeast, job) {
			continue
		}
		if only != 0 {
			return 0
		}
		only = stride
	}
	return only
}

// fits reports whether some size makes rank / stride % size the slot of every seat.
func fits(seats []seat, stride, atLeast, job int) bool {
	size := job / stride // the largest that is still possible, or 0 for any
	for _, s := range seats {
		rest := s.rank/stride - s.slot
		if rest < 0 {
			return false
		}
		for rest != 0 { // Euclid's algorithm
			size, rest = rest, size%rest
		}
		if 0 < size && size < atLeast {
			return false
		}
	}
	return job%stride == 0
}

// A party is the ranks that met in one check.
type party struct {
	claims []claim
	// stride is the distance between its members, or 0 if that is not known.
	stride int
	mixed  bool // it is several, which cannot be told apart
}

// rankAt returns the member with some slot.
func (p *party) rankAt(slot int) (rank int, known bool) {
	first := p.claims[0]
	rank = first.rank + (slot-first.slot)*p.stride
	return rank, p.stride > 0 && rank < maxRanks
}

// parties sorts claims by the group that they are from, which no line names. Some group has at least so many members.
func (g *glimpse) parties(claims []claim, atLeast int) []*party {
	if len(claims) == 0 {
		return nil
	}
	seats, slots, inWorld := make([]seat, len(claims)), map[int]bool{}, true
	for i, c := range claims {
		seats[i], slots[c.slot], inWorld = seat{c.rank, c.slot}, true, inWorld && c.rank == c.slot
	}
	if inWorld {
		return []*party{{claims: claims, stride: 1}}
	}
	stride := strideOf(seats, atLeast, g.Size)
	parties := partiesBy(claims, func(c claim) int { return seat{c.rank, c.slot}.first(stride) })
	switch several := len(slots) < len(claims); {
	case stride > 0 && (several || len(parties) == 1 && len(claims) > 1):
		for _, p := range parties {
			if len(p.claims) > 1 { // one rank's place could fit by chance
				p.stride = stride
			}
		}
		g.meshed = g.meshed || several
		return parties
	case !several:
		return []*party{{claims: claims}}
	}
	// Groups of different kinds have seldom made as many calls.
	if parties = partiesBy(claims, func(c claim) int { return c.seq }); len(parties) == 1 || len(parties) > maxKinds {
		return []*party{{claims: claims, mixed: true}}
	}
	var all []*party
	for _, p := range parties {
		all = append(all, g.parties(p.claims, 0)...)
	}
	return all
}

func partiesBy(claims []claim, key func(claim) int) (parties []*party) {
	index := map[int]*party{}
	for _, c := range claims {
		if index[key(c)] == nil {
			index[key(c)] = new(party)
			parties = append(parties, index[key(c)])
		}
		index[key(c)].claims = append(index[key(c)].claims, c)
	}
	return parties
}

// groupFor returns the group of one among some parties.
func (g *glimpse) groupFor(p *party, parties []*party) *seenGroup {
	name := unnamed
	if len(parties) > 1 {
		least := slices.MinFunc(p.claims, func(a, b claim) int { return a.rank - b.rank })
		name = fmt.Sprintf("(unnamed, with rank %d)", least.rank)
	}
	group := g.group(name)
	group.Misnumbered = p.mixed
	return group
}
