package dot

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/tensor"
)

// A decoder reads one node's attributes, and keeps the first fault.
type decoder struct {
	attrs
	cause string
}

func (d *decoder) fail(cause string, args ...any) {
	if d.cause == "" {
		d.cause = fmt.Sprintf(cause, args...)
	}
}

func (d *decoder) require(ok bool, attr, want string) {
	if value, given := d.attrs[attr]; !ok && given {
		d.fail("%s must be %s, not %q", attr, want, value)
	} else if !ok {
		d.fail("it needs %s, which is %s", attr, want)
	}
}

func (d *decoder) has(attr string) bool { return d.attrs[attr] != "" }

func (d *decoder) flag(attr string) bool {
	d.require(slices.Contains([]string{"", "true", "false"}, d.attrs[attr]), attr, "true or false")
	return d.attrs[attr] == "true"
}

func (d *decoder) rank(attr string) int {
	rank, ok := rankNumber(d.attrs[attr])
	d.require(ok, attr, "a rank, as a whole number from 0")
	return rank
}

func (d *decoder) dims() tensor.Shape {
	attr := "dims"
	// JSON calls it shape, and none of Graphviz's shapes starts as a size does.
	if !d.has(attr) && strings.IndexAny(d.attrs["shape"], "[?0123456789") == 0 {
		attr = "shape"
	}
	if !d.has(attr) || d.attrs[attr] == "?" {
		return nil
	}
	shape := tensor.Shape{}
	for _, field := range fields(strings.ReplaceAll(strings.Trim(d.attrs[attr], "[]"), "x", ",")) {
		dim, err := strconv.ParseUint(field, 10, 63)
		d.require(err == nil || field == "?", attr, `a list of sizes, as in "8,1024"`)
		if field == "?" {
			shape = append(shape, -1)
		} else {
			shape = append(shape, int64(dim))
		}
	}
	return shape
}

func (d *decoder) cost() time.Duration {
	us, err := strconv.ParseFloat(d.attrs["cost_us"], 64)
	d.require(err == nil && us >= 0 && us <= 1e12, "cost_us", "a number of microseconds from 0 to 1e12")
	return time.Duration(math.Round(us * 1e3))
}

func (d *decoder) pairs() [][2]int {
	lists, ok := rankLists(d.attrs["pairs"])
	pairs := [][2]int{}
	for _, list := range lists {
		ok = ok && len(list) == 2
		if ok {
			pairs = append(pairs, [2]int(list))
		}
	}
	d.require(ok, "pairs", `a list of senders and receivers, as in "0,1; 1,2"`)
	return pairs
}

func fields(s string) []string {
	return strings.FieldsFunc(s, func(r rune) bool { return r == ',' || r == ' ' })
}

func rankNumber(s string) (int, bool) {
	n, err := strconv.ParseUint(s, 10, 31)
	return int(n), err == nil
}

// rankLists reads "0,1; 2,3".
func rankLists(s string) (lists [][]int, ok bool) {
	if s == "" {
		return nil, true
	}
	for part := range strings.SplitSeq(s, ";") {
		var list []int
		for _, field := range fields(part) {
			rank, ok := rankNumber(field)
			if !ok {
				return nil, false
			}
			list = append(list, rank)
		}
		lists = append(lists, list)
	}
	return lists, true
}

func (r *reader) addNode(s *digraph, v vertex) error {
	d, op := &decoder{attrs: v.attrs}, v.attrs["op"]
	n := graph.Node{
		Name: cmp.Or(v.attrs["name"], unquote(v.id)), Type: cmp.Or(v.attrs["type"], op), Rank: s.Rank,
		DType: format.DType(v.attrs["dtype"]), Shape: d.dims(), Implicit: d.flag("implicit"),
		Effect: v.attrs["effect"] == "true", Feed: v.attrs["feed"] == "true", Source: v.attrs["source"],
		Pos: graph.Pos{File: s.Name, Line: s.lines[identity(v.id)]},
	}
	if d.has("cost_us") {
		n.Cost, n.HasCost = d.cost(), true
	}
	if d.has("rank") {
		n.Rank = d.rank("rank")
	} else if s.ranked {
		n.Rank = graph.NoRank
	}
	if other := r.owners[n.Rank]; other != nil && other != s && n.Rank != graph.NoRank {
		d.fail("its rank is in %s too", other.Name)
	}
	r.owners[n.Rank] = s

	kind, custom := r.opts.Ops[op]
	if !custom {
		kind, _ = graph.ParseKind(op)
	}
	var read graph.Op
	switch {
	case kind != graph.Compute:
		var err error
		if read, err = r.op(d, n, kind); err != nil {
			return err
		}
		readDetails(&n, &read, v.attrs)
	case d.has("batch"):
		d.fail("only an op that communicates can be in a batch%s", format.Suggest(op, format.Collectives))
	case op == "" && (d.has("key") || d.has("peer") || d.has("reduce")):
		d.fail("it has a key, peer or reduce, but no op")
	case d.has("group"):
		r.members.Of(v.attrs["group"])
	}
	id := r.b.AddOp(n, read)
	r.named[n.Name] = append(r.named[n.Name], id)
	r.doubtNode(s, id, &n, v.attrs, &read)
	if d.cause != "" {
		return &graph.NodeError{Node: n, Cause: d.cause}
	}
	return nil
}

// readDetails takes the details that an op can have out of its extra attributes.
func readDetails(n *graph.Node, op *graph.Op, a attrs) {
	var read format.Details
	for _, key := range a.with(extra) {
		if read.Set(op.Kind, key, a[extra+key]) {
			delete(a, extra+key)
		}
	}
	read.Apply(n, op)
}

func (r *reader) op(d *decoder, n graph.Node, kind graph.Kind) (graph.Op, error) {
	op := graph.Op{
		Kind: kind, Key: n.Name, DType: n.DType, Shape: n.Shape,
		Reduce: format.Reduction(d.attrs["reduce"]), Attrs: d.attrs["attrs"], Async: d.flag("async"),
	}
	if key, ok := d.attrs["key"]; ok {
		op.Key = key
	}
	name, ok := d.attrs["group"]
	if !ok {
		name = world
	}
	op.Group, ok = r.group(name)
	if !ok && d.cause == "" {
		return op, r.members.Unknown(name, groupPrefix+name, &n)
	}
	if batch := d.attrs["batch"]; batch != "" {
		if r.batches[batch] == 0 {
			r.batches[batch] = len(r.batches) + 1
		}
		op.Batch = r.batches[batch]
	}
	_, paired := d.attrs["pairs"]
	switch root := d.attrs["root"]; {
	case paired:
		op.Pairs = d.pairs()
	case kind.PointToPoint():
		op.Peer = d.rank("peer")
	case !kind.Rooted():
	case root == "?":
		op.Root = graph.NoRank
	case root == "other":
		op.Root = graph.OtherRank
	default:
		op.Root = d.rank("root")
	}
	return op, nil
}
