package format

import (
	"cmp"
	"strconv"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/tensor"
)

// ignoredValues compares, between the members of each collective, the fields that are not
// read and yet seem to give a size, a type, a reduction or a root. Those are harmless as
// long as the members agree. Other fields, such as a time or a device, rightly differ.
type ignoredValues struct {
	index  map[ignoredKey]int
	values []ignoredValue
	next   int // a guess at the next look-up, since ranks mostly list their ops alike
}

type ignoredKey struct {
	group            graph.GroupID
	key              string
	sender, receiver int // of a transfer
	within, field    string
}

// An ignoredValue is what the first member to have a field holds in it.
type ignoredValue struct {
	ignoredKey
	first           ignoredField
	meant, meaning  string
	members         int           // that have the field
	transfer, alone bool          // alone: the first lacks the field that this may stand for
	other           *ignoredField // the first that disagrees
}

type ignoredField struct {
	id          graph.NodeID
	place       graph.Pos
	name, value string
	rank        int
}

func (v *ignoredValues) add(f *Field, n *Holder) {
	meant, meaning := meaningOf(f, n.Op)
	if meant == "" {
		return
	}
	key := ignoredKey{group: n.Op.Group, key: cmp.Or(n.Op.Key, n.Node.Name), within: f.Within, field: f.Key}
	switch n.Op.Kind {
	case graph.Send:
		key.sender, key.receiver = n.Rank, n.Op.Peer
	case graph.Recv:
		key.sender, key.receiver = n.Op.Peer, n.Rank
	}
	field := ignoredField{n.ID, n.Node.Pos, n.Node.Name, f.Value, n.Rank}
	i, seen := v.next, v.next < len(v.values) && v.values[v.next].ignoredKey == key
	if !seen {
		i, seen = v.index[key]
	}
	if !seen {
		if v.index == nil {
			v.index = map[ignoredKey]int{}
		}
		i = len(v.values)
		v.index[key], v.values = i, append(v.values, ignoredValue{
			ignoredKey: key, first: field, meant: meant, meaning: meaning,
			transfer: n.Op.Kind.PointToPoint(), alone: !n.Has(meant),
		})
	}
	v.next = i + 1
	value := &v.values[i]
	value.members++
	if value.other == nil && meaning != value.meaning {
		value.other = new(field)
	}
}

func (v *ignoredValues) report(notes *Notes, groups []graph.Group, ranksRead int) {
	for _, value := range v.values {
		first, field := value.first, pathOf(value.within, value.field)
		site, members := finding.Site{Place: first.place, Node: first.name}, len(groups[value.group].Ranks)
		if value.transfer {
			members = 2
		}
		switch other := value.other; {
		case other != nil:
			notes.AddAt(site, finding.IgnoredFieldDiffers{
				Field: field, Meant: value.meant,
				Ranks: [2]int{first.rank, other.rank}, Values: [2]string{first.value, other.value},
			}, first.id, other.id)
		// The other members may give the same thing under its real name, and another value.
		case value.alone && value.members < min(members, ranksRead):
			notes.AddAt(site, finding.FieldMisspelt{Field: field, Meant: value.meant}, first.id)
		}
	}
}

// sideWords name one side of an op, which differs between a sender or a root and the others.
var sideWords = vocabularyOf("in input inputs out output outputs send recv result")

// meaningOf returns the known field that an ignored one may stand for, and its value in
// a form that is equal where the meaning is. Both are empty if the members may differ in it.
func meaningOf(f *Field, op *graph.Op) (meant, meaning string) {
	switch kind := op.Kind; {
	case f.subject == prose, (kind.PointToPoint() || kind.Rooted()) && f.words.has(sideWords):
		return "", ""
	case kind.Rooted() && (f.subject == otherRank || f.subject == maybeRank) && isNumber(f.Value):
		return "root", f.Value
	case f.subject == operandSize && op.Splits != nil:
		return "", ""
	}
	last := &f.last // nodes mostly repeat a field's value
	if last.value != f.Value {
		last.value = f.Value
		last.meant, last.meaning = typeOrReduction(f.Value)
		if f.subject == operandSize && last.meant == "" {
			last.meant, last.meaning = sizeOf(f.Value)
		}
	}
	return last.meant, last.meaning
}

// NamesTypeOrReduction reports whether a value is one, whatever field holds it.
func NamesTypeOrReduction(value string) bool {
	meant, _ := typeOrReduction(value)
	return meant != ""
}

func typeOrReduction(value string) (meant, meaning string) {
	const longest = len("torch.distributed.ReduceOp.PRODUCT")
	if len(value) < 2 || len(value) > longest || !isLower(value[0]) && !isUpper(value[0]) {
		return "", ""
	}
	if t := DType(value); t.Size() > 0 {
		return "dtype", string(t)
	}
	switch r := Reduction(value); r {
	case tensor.Sum, tensor.Prod, tensor.Max, tensor.Min, tensor.Avg:
		return "reduce", string(r)
	}
	return "", ""
}

// sizeOf multiplies the sizes in "[8, 1024]" or "8x1024", since shapes compare by count.
func sizeOf(value string) (meant, meaning string) {
	var shape tensor.Shape
	for _, size := range splitList(value) {
		n, err := strconv.ParseInt(size, 10, 64)
		if err != nil {
			return "", ""
		}
		shape = append(shape, n)
	}
	if n, ok := shape.Count(); ok {
		return "shape", strconv.FormatInt(n, 10)
	}
	return "", ""
}
