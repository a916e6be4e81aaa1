package lockjson

import (
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
)

// A fieldSet has one bit for each field of a node.
type fieldSet uint16

const (
	fName fieldSet = 1 << iota
	fOp
	fInputs
	fAfter
	fWait
	fDType
	fShape
	fCost
	fBatch
	fGroup
	fKey
	fReduce
	fRoot
	fPeer
	fPairs
	fAsync

	// On a compute node these may mean anything, as a convolution's "group" does.
	opFields = fGroup | fKey | fReduce | fRoot | fPeer | fPairs | fAsync
	// These are the format.OpOnlyFields.
	opOnlyFields = fGroup | fReduce | fRoot | fPeer | fPairs
)

func fieldOf(key string) fieldSet {
	switch key {
	case "name":
		return fName
	case "op":
		return fOp
	case "inputs":
		return fInputs
	case "after":
		return fAfter
	case "wait":
		return fWait
	case "dtype":
		return fDType
	case "shape":
		return fShape
	case "cost_us":
		return fCost
	case "batch":
		return fBatch
	case "group":
		return fGroup
	case "key":
		return fKey
	case "reduce":
		return fReduce
	case "root":
		return fRoot
	case "peer":
		return fPeer
	case "pairs":
		return fPairs
	case "async":
		return fAsync
	}
	return 0
}

// A node is what one object of "nodes" says.
type node struct {
	graph.Node
	op           graph.Op
	group, batch string
	has          fieldSet // those that are not null
	opOnly       fieldSet // the opOnlyFields that hold more than true or false
	site         site
	// Faults wait for the end of the object, since they cite its name.
	fault, opFault fault
}

type fault struct {
	at    int
	cause string
}

func (f *fault) set(at int, cause string, args ...any) {
	if f.cause == "" {
		*f = fault{at, fmt.Sprintf(cause, args...)}
	}
}

func (r *reader) readNode(n *node) {
	var seen fieldSet
	for key := range r.Members() {
		field, keyAt, at := fieldOf(key), r.KeyPos, r.Pos
		if seen&field != 0 {
			n.fault.set(keyAt, "%q is given twice", key)
		}
		switch {
		case field == 0:
			r.readExtra(n, key)
		case !r.Null():
			n.has |= field
			if field&opOnlyFields != 0 && r.Peek() != 't' && r.Peek() != 'f' {
				n.opOnly |= field
			}
			if want := r.readField(n, field); want != "" {
				f := &n.fault
				if field&opFields != 0 {
					f = &n.opFault
				}
				f.set(at, "%q must be %s, not %s", key, want, r.excerpt(at))
			}
		}
		if seen&fAfter == 0 {
			n.site = site{key: uint32(keyAt), end: uint32(r.Pos)}
		}
		seen |= field
	}
}

// readField reads a value. If it is wrong, readField says what it should be.
func (r *reader) readField(n *node, field fieldSet) (want string) {
	switch field {
	case fName:
		return r.word(&n.Name)
	case fOp:
		return r.word(&n.Type)
	case fGroup:
		return r.label(&n.group)
	case fKey:
		return r.label(&n.op.Key)
	case fBatch:
		return r.label(&n.batch)
	case fDType:
		want = r.word((*string)(&n.DType))
		n.DType = format.DType(string(n.DType))
		return want
	case fReduce:
		want = r.word((*string)(&n.op.Reduce))
		n.op.Reduce = format.Reduction(string(n.op.Reduce))
		return want
	case fInputs, fAfter, fWait:
		return r.references(field)
	case fShape:
		return r.shape(n)
	case fCost:
		return r.cost(n)
	case fRoot:
		return r.rankField(&n.op.Root)
	case fPeer:
		return r.rankField(&n.op.Peer)
	case fPairs:
		return r.pairs(n)
	}
	c := r.Peek()
	r.Skip()
	n.op.Async = c == 't'
	return unless(c == 't' || c == 'f', "true or false")
}

func unless(ok bool, want string) string {
	if ok {
		return ""
	}
	return want
}

func (r *reader) word(s *string) (want string) {
	if r.Peek() != '"' {
		r.Skip()
		return "a string"
	}
	*s = r.Text()
	return unless(*s != "", "a string with something in it")
}

// label reads a string, or a number as if it were one.
func (r *reader) label(s *string) (want string) {
	if r.AtNumber() {
		*s = r.Number()
		return ""
	}
	return r.word(s)
}

func (r *reader) rankField(rank *int) (want string) {
	var ok bool
	*rank, ok = r.rankNumber()
	return unless(ok, "a rank, as a whole number from 0")
}

// atList reports whether a list is next, and otherwise skips the value.
func (r *reader) atList() bool {
	if r.Peek() == '[' {
		return true
	}
	r.Skip()
	return false
}

func (r *reader) references(field fieldSet) (want string) {
	start, ok := r.Pos, r.atList()
	if ok {
		for at := range r.Elements() {
			if r.Peek() != '"' {
				r.Skip()
				ok = false
				continue
			}
			r.refs = append(r.refs, reference{r.Text(), graph.NodeID(r.b.Len()), uint32(at), field})
			r.layout.sawList(start)
		}
	}
	return unless(ok, "a list of node names")
}

func (r *reader) shape(n *node) (want string) {
	start, ok := r.Pos, r.atList()
	if ok {
		n.Shape = r.dims[:0]
		for range r.Elements() {
			dim := int64(-1)
			if !r.Null() {
				var whole bool
				dim, whole = r.Int()
				ok = ok && whole && dim >= 0
			}
			n.Shape = append(n.Shape, dim)
			r.layout.sawList(start)
		}
	}
	return unless(ok, "a list of sizes from 0 that fit in 64 bits (null if not known)")
}

func (r *reader) cost(n *node) (want string) {
	const most = 1e12 // eleven days; a sum of thousands still fits a Duration
	want = "a number of microseconds from 0 to 1e12"
	if !r.AtNumber() {
		r.Skip()
		return want
	}
	us, err := strconv.ParseFloat(r.Number(), 64)
	n.Cost, n.HasCost = time.Duration(math.Round(us*1e3)), true
	return unless(err == nil && us >= 0 && us <= most, want)
}

func (r *reader) pairs(n *node) (want string) {
	want = "a list of [sender, receiver] pairs"
	if !r.atList() {
		return want
	}
	ok := true
	for range r.Elements() {
		var ranks []int
		if r.atList() {
			for range r.Elements() {
				rank, valid := r.rankNumber()
				ranks, ok = append(ranks, rank), ok && valid
			}
		}
		ok = ok && len(ranks) == 2
		if ok {
			n.op.Pairs = append(n.op.Pairs, [2]int(ranks))
		}
	}
	return unless(ok && n.op.Pairs != nil, want)
}
