package schedule_test

import "slices"

// This file is the oracle: an interpreter of the model that tries every run.
// It is as literal as it can be, and shares no code with the product. It knows
// nothing of calls, branches, loops or steps; source_test.go runs those.

// A job is a tiny program in which every node runs. Nodes refer to each other by index.
type job struct {
	model  string
	groups [][]int
	nodes  []node
}

type node struct {
	name  string
	rank  int
	after []edge

	op    string // "allreduce", "send", "recv", or empty for compute
	key   string
	group int
	peer  int
	pairs [][2]int // senders and receivers, in place of peer if all ranks run the node
	size  int
	batch string
	async bool
}

type edge struct {
	from int
	kind edgeKind
}

type edgeKind uint8

const (
	plain    edgeKind = iota
	awaits            // until an async op has finished, and not only started
	weak              // the runtime may drop it
	recorded          // it was seen to hold, but nothing enforces it
)

// A channel is a sequence in which ops pair by position. Collectives have no sender or receiver.
type channel struct{ group, sender, receiver int }

const nobody = -1

func (n *node) channel() channel {
	switch n.op {
	case "send":
		return channel{n.group, n.rank, n.peer}
	case "recv":
		return channel{n.group, n.peer, n.rank}
	}
	return channel{n.group, nobody, nobody}
}

// members returns the ranks that must each bring an op for anything to move on a channel.
func (j job) members(c channel) []int {
	if c.sender == nobody {
		return j.groups[c.group]
	}
	return []int{c.sender, c.receiver}
}

// An instance names the ops that are meant to meet.
type instance struct {
	channel
	key string
}

func (j job) instances() map[instance][]int {
	ops := map[instance][]int{}
	for i, n := range j.nodes {
		if n.op != "" {
			ops[instance{n.channel(), n.key}] = append(ops[instance{n.channel(), n.key}], i)
		}
	}
	return ops
}

// mismatches reports whether some instance lacks a member, and whether the members of one differ.
func (j job) mismatches() (lacks, differs bool) {
	for in, ops := range j.instances() {
		lacks = lacks || len(ops) != len(j.members(in.channel))
		size := j.nodes[ops[0]].size
		differs = differs || slices.ContainsFunc(ops, func(i int) bool { return j.nodes[i].size != size })
	}
	return lacks, differs
}

// launches returns, for each node, those that are issued together with it, as listed.
func (j job) launches() [][]int {
	launches, all := make([][]int, len(j.nodes)), upTo(len(j.nodes))
	for i, n := range j.nodes {
		if n.batch == "" {
			launches[i] = all[i : i+1]
			continue
		}
		for k := range j.nodes {
			if j.nodes[k].batch == n.batch && j.nodes[k].rank == n.rank {
				launches[i] = append(launches[i], k)
			}
		}
	}
	return launches
}

// lanes numbers the lane of each node's launch. It is nobody if the launch holds no op.
func (j job) lanes(launches [][]int) (lanes []int, count int) {
	lanes = slices.Repeat([]int{nobody}, len(j.nodes))
	var places [][2]int
	for i, n := range j.nodes {
		if n.op == "" {
			continue
		}
		place := [2]int{n.rank}
		if j.model == "group" {
			place[1] = n.group
		}
		if !slices.Contains(places, place) {
			places = append(places, place)
		}
		lanes[i] = slices.Index(places, place)
	}
	// A batch that spans groups joins their lanes.
	for i, launch := range launches {
		for _, k := range launch {
			if lanes[k] == nobody {
				lanes[k] = lanes[i]
			}
			for m, old := 0, lanes[k]; m < len(lanes) && lanes[i] != nobody && old != lanes[i]; m++ {
				if lanes[m] == old {
					lanes[m] = lanes[i]
				}
			}
		}
	}
	return lanes, len(places)
}

// A state says how far each node has got, and what each lane holds.
type state struct {
	phase []byte
	lanes [][]int // the first node of each launch
}

const (
	unstarted = iota
	started   // an async op under the exclusive model, not in its lane yet
	queued
	met
	finished
)

func (s state) clone() state { return state{slices.Clone(s.phase), slices.Clone(s.lanes)} }

func (s state) set(nodes []int, phase byte) {
	for _, i := range nodes {
		s.phase[i] = phase
	}
}

func (s state) id() string {
	id := slices.Clone(s.phase)
	for _, i := range slices.Concat(s.lanes...) {
		id = append(id, byte(i), byte(i>>8))
	}
	return string(id)
}

const mostStates = 20_000

type tooLarge struct{}

// withinReach calls use, and reports false if the oracle gave up since a job had too many states.
func withinReach(use func()) (ok bool) {
	defer func() {
		if cause := recover(); cause != nil && cause != (tooLarge{}) {
			panic(cause)
		}
	}()
	use()
	return true
}

type oracle struct {
	job
	launch [][]int // by node
	lane   []int   // by node
	// queues marks the lanes on which an op gains anything by queueing behind another.
	queues []bool
	// order, if not nil, gives each launch the one that must be issued before it.
	order map[int]int
	seen  map[string]bool

	completes, fails bool // whether any run does
	gap              bool // whether any lane ever had a choice
	stuck            state
}

// explore tries every run that keeps to an order, until one has completed and one has failed.
func (j job) explore(order map[int]int) *oracle {
	o := &oracle{job: j, launch: j.launches(), order: order, seen: map[string]bool{}}
	lanes, count := j.lanes(o.launch)
	o.lane, o.queues = lanes, make([]bool, count)
	for i, n := range j.nodes {
		if n.async && lanes[i] != nobody && j.model != "exclusive" {
			o.queues[lanes[i]] = true
		}
	}
	o.visit(state{make([]byte, len(j.nodes)), make([][]int, count)})
	return o
}

func (j job) neverCompletes() bool { return !j.explore(nil).completes }

func (o *oracle) verdict() string {
	switch {
	case !o.completes:
		return "deadlock"
	case o.fails:
		return "racy"
	}
	return "safe"
}

// ready reports whether a node is the first of a launch that has all its inputs.
func (o *oracle) ready(s state, i int) bool {
	for _, k := range o.launch[i] {
		for _, e := range o.nodes[k].after {
			phase := s.phase[e.from]
			if phase == unstarted || phase != finished && (e.kind == awaits || !o.nodes[e.from].async) {
				return false
			}
		}
	}
	return o.launch[i][0] == i
}

// visit goes on from a state, which it uses up. Meetings, compute and starts only ever
// add choices, so they are not put off; what is left to choose is the order of issue.
func (o *oracle) visit(s state) {
	for moved, mixed := true, false; moved; {
		moved, mixed = o.meet(s)
		if mixed {
			o.fails = true
			return
		}
		moved = moved || o.start(s)
	}
	id := s.id()
	if o.seen[id] {
		return
	}
	o.seen[id] = true
	if len(o.seen) > mostStates {
		panic(tooLarge{})
	}
	var issuable []int
	for i, lane := range o.lane {
		if s.phase[i] <= started && lane != nobody && (len(s.lanes[lane]) == 0 || o.queues[lane]) && o.ready(s, i) {
			o.gap = o.gap || slices.ContainsFunc(issuable, func(k int) bool { return o.lane[k] == lane })
			issuable = append(issuable, i)
		}
	}
	allowed := slices.DeleteFunc(slices.Clone(issuable), func(i int) bool {
		before, held := o.order[i]
		return held && s.phase[before] < queued
	})
	if len(allowed) == 0 {
		allowed = issuable // only the imposed order holds the run back, and a real one would go on
	}
	// Filling the lanes evenly finds both kinds of end soonest.
	slices.SortStableFunc(allowed, func(i, k int) int { return len(s.lanes[o.lane[i]]) - len(s.lanes[o.lane[k]]) })
	for _, i := range allowed {
		if o.completes && o.fails {
			return
		}
		next := s.clone()
		next.set(o.launch[i], queued)
		next.lanes[o.lane[i]] = append(slices.Clip(s.lanes[o.lane[i]]), i)
		o.visit(next)
	}
	switch {
	case len(issuable) > 0:
	case slices.Min(s.phase) == finished:
		o.completes = true
	default:
		o.fails, o.stuck = true, s
	}
}

// start runs the compute nodes that are ready, and starts the ops that need no lane for that.
func (o *oracle) start(s state) (moved bool) {
	for i := range o.nodes {
		switch {
		case s.phase[i] != unstarted || !o.ready(s, i):
		case o.lane[i] == nobody:
			s.set(o.launch[i], finished)
			moved = true
		case o.nodes[i].async && o.model == "exclusive":
			s.set(o.launch[i], started)
			moved = true
		}
	}
	return moved
}

// offers returns the ops that could meet now: at the head of each lane, the first
// that is left on each channel. Under exclusive, a batch offers only those of one group.
func (o *oracle) offers(s state) (offers []int) {
	for _, queue := range s.lanes {
		if len(queue) == 0 {
			continue
		}
		others := len(offers)
		for _, i := range o.launch[queue[0]] {
			if o.model == "exclusive" && o.nodes[i].group != o.turn(s, o.launch[i]) {
				continue
			}
			ahead := func(k int) bool { return o.nodes[k].channel() == o.nodes[i].channel() }
			if o.nodes[i].op != "" && s.phase[i] == queued && !slices.ContainsFunc(offers[others:], ahead) {
				offers = append(offers, i)
			}
		}
	}
	return offers
}

// turn returns the first group that a batch lists among those on which it has an op left.
func (o *oracle) turn(s state, batch []int) int {
	for _, i := range batch {
		left := func(k int) bool {
			return o.nodes[k].op != "" && o.nodes[k].group == o.nodes[i].group && s.phase[k] == queued
		}
		if o.nodes[i].op != "" && slices.ContainsFunc(batch, left) {
			return o.nodes[i].group
		}
	}
	return nobody
}

// meet takes one channel on which every member offers an op. Keys play no part in
// who meets whom: they only say afterwards whether data was mixed.
func (o *oracle) meet(s state) (moved, mixed bool) {
	offers, ops := o.offers(s), make([]int, 0, 8)
	for _, i := range offers {
		first := &o.nodes[i]
		ops = slices.DeleteFunc(append(ops[:0], offers...), func(k int) bool {
			return o.nodes[k].channel() != first.channel()
		})
		if len(ops) < len(o.members(first.channel())) {
			continue
		}
		s.set(ops, met)
		for _, k := range ops {
			if !slices.ContainsFunc(o.launch[k], func(m int) bool { return o.nodes[m].op != "" && s.phase[m] != met }) {
				s.set(o.launch[k], finished)
				s.lanes[o.lane[k]] = s.lanes[o.lane[k]][1:]
			}
		}
		return true, slices.ContainsFunc(ops, func(k int) bool { return o.nodes[k].key != first.key })
	}
	return false, false
}
