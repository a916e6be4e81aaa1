package schedule_test

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
)

// This file is the oracle: an interpreter of the model that tries every run.
// It is as literal as it can be, and shares no code with the product.

// A job is a tiny program. Nodes refer to each other by index.
type job struct {
	model  string
	groups [][]int
	nodes  []node
}

type node struct {
	name  string
	rank  int
	after []int
	arm   int // 0 if it always runs; else 1 or 2, of the job's one conditional

	op    string // "allreduce", "send", "recv", or empty for compute
	key   string
	group int
	peer  int
	size  int
	batch int
	async bool
	done  int // the node that waits for an async op, plus one
}

// A run is a state: how far each node has got, and what each lane holds.
type run struct {
	phase []byte
	lanes map[string][]int // the first op of each launch
}

const (
	unstarted = iota
	started   // an async op under the exclusive model, not in its lane yet
	queued
	met
	finished
)

type ends struct{ completes, fails bool }

type oracle struct {
	job
	// order, if not nil, gives each op the launch that must be issued before it.
	order map[int]int
	seen  map[string]bool
	ends
}

// explore tries every run in which one arm is taken.
func (j job) explore(arm int, order map[int]int) ends {
	o := &oracle{job: j, order: order, seen: map[string]bool{}}
	start := run{make([]byte, len(j.nodes)), map[string][]int{}}
	for i, n := range j.nodes {
		if n.arm != 0 && n.arm != arm {
			start.phase[i] = finished
		}
	}
	o.visit(start)
	return o.ends
}

func (j job) verdict() string {
	if j.mismatched() {
		return "mismatch"
	}
	verdict := "safe"
	for _, arm := range j.arms() {
		switch e := j.explore(arm, nil); {
		case !e.completes:
			return "deadlock"
		case e.fails:
			verdict = "racy"
		}
	}
	return verdict
}

func (j job) arms() []int {
	if slices.ContainsFunc(j.nodes, func(n node) bool { return n.arm != 0 }) {
		return []int{1, 2}
	}
	return []int{0}
}

// channel names the sequence in which an op takes a position, and lists the
// seats that must be filled for one transfer on it.
func (j job) channel(n node) (name, seat string, seats int) {
	switch n.op {
	case "send":
		return fmt.Sprint(n.group, ":", n.rank, ">", n.peer), "send", 2
	case "recv":
		return fmt.Sprint(n.group, ":", n.peer, ">", n.rank), "recv", 2
	}
	return fmt.Sprint(n.group), fmt.Sprint(n.rank), len(j.groups[n.group])
}

func (j job) mismatched() bool {
	for _, n := range j.nodes {
		if n.op == "" {
			continue
		}
		channel, _, seats := j.channel(n)
		for _, other := range j.nodes {
			if c, _, _ := j.channel(other); other.op != "" && c == channel && other.key == n.key {
				if seats--; other.size != n.size {
					return true
				}
			}
		}
		if seats != 0 {
			return true
		}
	}
	return false
}

// launch returns the ops that are issued together with one, as listed.
func (j job) launch(i int) (ops []int) {
	for k, n := range j.nodes {
		if k == i || n.batch != 0 && n.batch == j.nodes[i].batch && n.rank == j.nodes[i].rank {
			ops = append(ops, k)
		}
	}
	return ops
}

// lane names an op's lane. The tests' batches stay within one group.
func (j job) lane(i int) string {
	if j.model == "group" {
		return strconv.Itoa(j.nodes[i].rank) + "/" + strconv.Itoa(j.nodes[i].group)
	}
	return strconv.Itoa(j.nodes[i].rank)
}

func (o *oracle) ready(r run, i int) bool {
	for _, before := range o.nodes[i].after {
		if r.phase[before] != finished && (!o.nodes[before].async || r.phase[before] == unstarted) {
			return false
		}
	}
	for k, n := range o.nodes {
		if n.done == i+1 && r.phase[k] != finished {
			return false
		}
	}
	return true
}

func (r run) with(ops []int, phase byte) run {
	next := run{slices.Clone(r.phase), map[string][]int{}}
	for lane, queue := range r.lanes {
		next.lanes[lane] = slices.Clip(queue)
	}
	for _, i := range ops {
		next.phase[i] = phase
	}
	return next
}

// visit goes on from a state. Meetings, compute and starts only ever add
// choices, so they are not put off; what is left to choose is the order of issue.
func (o *oracle) visit(r run) {
	id := string(r.phase)
	for _, lane := range slices.Sorted(maps.Keys(r.lanes)) {
		for _, i := range r.lanes[lane] {
			id += string(rune(i))
		}
	}
	if o.seen[id] || o.completes && o.fails {
		return
	}
	if o.seen[id] = true; o.pair(r) {
		return
	}
	var issuable [][]int
	for i, n := range o.nodes {
		if r.phase[i] > started {
			continue
		}
		switch ops := o.launch(i); {
		case ops[0] != i || slices.ContainsFunc(ops, func(k int) bool { return !o.ready(r, k) }):
		case n.op == "":
			o.visit(r.with(ops, finished))
			return
		case n.async && o.model == "exclusive" && r.phase[i] == unstarted:
			o.visit(r.with(ops, started))
			return
		case len(r.lanes[o.lane(i)]) == 0 || o.releasesOnIssue(n.rank):
			issuable = append(issuable, ops)
		}
	}
	moved := false
	for _, ops := range issuable {
		if before, held := o.order[ops[0]]; !held || r.phase[before] >= queued {
			next, lane := r.with(ops, queued), o.lane(ops[0])
			next.lanes[lane], moved = append(next.lanes[lane], ops[0]), true
			o.visit(next)
		}
	}
	switch all := !slices.ContainsFunc(r.phase, func(p byte) bool { return p != finished }); {
	case len(issuable) == 0:
		o.completes, o.fails = o.completes || all, o.fails || !all
	case !moved:
		// Only the imposed order holds the run back, and a real one would go on.
		free := &oracle{job: o.job, seen: map[string]bool{}}
		free.visit(r)
		o.completes, o.fails = o.completes || free.completes, o.fails || free.fails
	}
}

// releasesOnIssue reports whether a rank gains anything by queueing behind a busy lane.
func (j job) releasesOnIssue(rank int) bool {
	return j.model != "exclusive" && slices.ContainsFunc(j.nodes, func(n node) bool { return n.async && n.rank == rank })
}

// pair takes a channel whose seats are all filled. Keys play no part in
// who meets whom: they only say afterwards whether that was right.
func (o *oracle) pair(r run) bool {
	seated := map[string]map[string]int{}
	for _, queue := range r.lanes {
		for _, i := range o.launch(queue[0]) {
			channel, seat, _ := o.channel(o.nodes[i])
			if seated[channel] == nil {
				seated[channel] = map[string]int{}
			}
			if _, taken := seated[channel][seat]; !taken && r.phase[i] == queued {
				seated[channel][seat] = i
			}
		}
	}
	for _, seats := range seated {
		var ops []int
		for _, i := range seats {
			ops = append(ops, i)
		}
		if len(ops) == 0 {
			continue
		}
		if _, _, n := o.channel(o.nodes[ops[0]]); n != len(ops) {
			continue
		}
		if slices.ContainsFunc(ops, func(i int) bool { return o.nodes[i].key != o.nodes[ops[0]].key }) {
			o.fails = true
			return true
		}
		next := r.with(ops, met)
		for lane, queue := range r.lanes {
			if head := o.launch(queue[0]); !slices.ContainsFunc(head, func(i int) bool { return next.phase[i] != met }) {
				next = next.with(head, finished)
				if next.lanes[lane] = queue[1:]; len(queue) == 1 {
					delete(next.lanes, lane)
				}
			}
		}
		o.visit(next)
		return true
	}
	return false
}
