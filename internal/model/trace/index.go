package trace

import "slices"

// An index holds something for each collective of a group, or each transfer of a channel.
// Members list theirs alike and by rising key, so a search mostly ends at the first guess.
type index[T any] struct {
	keys   []int64 // rising
	values []T
	strays map[int64]T // whose keys came too late to keep that order
}

// find returns the value for a key, and reports whether there was one. If not, it stores
// the one given. The caller keeps a guess for each member, which starts at 0.
func (x *index[T]) find(key int64, guess *int, fresh T) (value T, found bool) {
	i := *guess
	found = i < len(x.keys) && x.keys[i] == key
	if !found {
		i, found = slices.BinarySearch(x.keys, key)
	}
	switch *guess = i + 1; {
	case found:
		return x.values[i], true
	case i == len(x.keys):
		x.keys, x.values = append(x.keys, key), append(x.values, fresh)
		return fresh, false
	}
	if value, found = x.strays[key]; found {
		return value, true
	}
	if x.strays == nil {
		x.strays = map[int64]T{}
	}
	x.strays[key] = fresh
	return fresh, false
}
