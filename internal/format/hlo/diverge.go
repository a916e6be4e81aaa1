package hlo

import (
	"encoding/binary"
	"slices"
	"strings"
)

// Classes number a module's devices so that those with one number are known to hold
// the same value. After an all-reduce over {{0,1},{2,3}} they are 0, 0, 1, 1. Nil
// means that all devices hold the same value. They are interned.
type classes struct{ of []int32 }

// A variation says how a value varies between devices.
type variation struct {
	classes  *classes
	cause    *instruction // where the variation comes from
	elements []variation  // of a tuple, if they are told apart
}

// A divergence is a collective that only some of its members may reach.
type divergence struct{ caller, cause, op *instruction }

// A follower follows values through a module, to find the loops and conditionals
// whose predicates differ between the members of a collective inside them.
type follower struct {
	*module
	interned       map[string]*classes
	joined         map[[2]*classes]*classes
	gathered       map[gathering]*classes
	checked        map[splitting]*instruction
	shardings      map[string]*classes
	apart          *classes // in which every device is alone
	replicaClasses *classes
	inputs         func(*instruction) variation // of the parameters of the entry
	found          []divergence
	budget         int
	depth          int
}

// A gathering is a collective's groups, with the classes of what goes into it.
type gathering struct {
	classes *classes
	groups  *deviceGroups
}

// A splitting is a computation, with the classes of the predicate that decides whether it runs.
type splitting struct {
	classes *classes
	comp    *computation
}

func newFollower(m *module) *follower {
	f := &follower{
		module: m, interned: map[string]*classes{}, joined: map[[2]*classes]*classes{},
		gathered: map[gathering]*classes{}, checked: map[splitting]*instruction{}, shardings: map[string]*classes{},
		budget: 1<<22 + 4*len(m.file.Data),
	}
	f.inputs = f.input
	return f
}

// divergences also reports whether the search was finished.
func (m *module) divergences() (found []divergence, finished bool) {
	f := newFollower(m)
	f.run(m.entry, nil)
	return f.found, f.budget >= 0
}

// chooses reports whether any collective is under a predicate.
func (m *module) chooses() bool {
	return slices.ContainsFunc(m.computations, func(c *computation) bool {
		for _, i := range c.launches {
			if in := &c.body[i]; in.calls && in.chooses() {
				return true
			}
		}
		return false
	})
}

// classifyBy makes the classes in which devices with equal labels fall together.
func classifyBy[L comparable](f *follower, label func(device int) L) *classes {
	f.budget -= f.size()
	if f.budget < 0 {
		return nil
	}
	c, numbers := &classes{make([]int32, f.size())}, map[L]int32{}
	var key []byte
	for device := range c.of {
		l := label(device)
		if _, ok := numbers[l]; !ok {
			numbers[l] = int32(len(numbers))
		}
		c.of[device], key = numbers[l], binary.AppendUvarint(key, uint64(numbers[l]))
	}
	if len(numbers) == 1 {
		return nil
	}
	if f.interned[string(key)] == nil {
		f.interned[string(key)] = c
	}
	return f.interned[string(key)]
}

// join is the variation of something computed from both a and b.
func (f *follower) join(a, b variation) variation {
	a.elements = nil
	switch pair := [2]*classes{a.classes, b.classes}; {
	case a.classes == nil:
		a.classes, a.cause = b.classes, b.cause
	case b.classes != nil && a.classes != b.classes:
		if f.joined[pair] == nil {
			f.joined[pair] = classifyBy(f, func(d int) [2]int32 { return [2]int32{pair[0].of[d], pair[1].of[d]} })
		}
		a.classes = f.joined[pair]
	}
	return a
}

// merge is join, element by element. It reports whether that changed a.
func (f *follower) merge(a, b variation) (variation, bool) {
	merged := f.join(a, b)
	changed := merged.classes != a.classes
	f.budget--
	if f.budget >= 0 && a.elements != nil {
		merged.elements = make([]variation, len(a.elements))
		for i := range a.elements {
			var grew bool
			merged.elements[i], grew = f.merge(a.elements[i], b.element(i))
			changed = changed || grew
		}
	}
	return merged, changed
}

func (s variation) element(i int) variation {
	if i < len(s.elements) {
		return s.elements[i]
	}
	return variation{classes: s.classes, cause: s.cause}
}

// run returns the variation of a computation's result.
func (f *follower) run(c *computation, args []variation) variation {
	f.budget -= len(c.body)
	if f.budget < 0 || f.depth > maxCallDepth {
		f.budget = -1
		return variation{}
	}
	f.depth++
	values := make([]variation, len(c.body))
	var operands []variation
	for i := range c.body {
		in := &c.body[i]
		operands = operands[:0]
		for _, j := range in.operands {
			operands = append(operands, values[j])
		}
		switch {
		case in.opcode != "parameter":
			values[i] = f.step(c, in, operands)
		case c == f.entry:
			values[i] = f.inputs(in)
		case int(in.parameter) < len(args):
			values[i] = args[in.parameter]
		}
	}
	f.depth--
	return values[c.root]
}

// input returns the variation of a parameter of the entry.
func (f *follower) input(in *instruction) (s variation) {
	if sharding := in.attr("sharding"); f.partitioned() || sharding == "{manual}" {
		s = f.sharded(in, sharding)
	}
	// Each replica is fed by itself, unless the module says that all get one value.
	if same := in.attr("parameter_replication"); f.replicas > 1 && (same == "" || strings.Contains(same, "false")) {
		s = f.join(s, variation{classes: f.byReplica(), cause: in})
	}
	return s
}

func (f *follower) byReplica() *classes {
	if f.replicaClasses == nil {
		f.replicaClasses = classifyBy(f, func(d int) int { return d / f.partitions })
	}
	return f.replicaClasses
}

func (f *follower) step(c *computation, in *instruction, operands []variation) variation {
	var all variation
	for _, operand := range operands {
		all = f.join(all, operand)
	}
	if in.comm != nil {
		return f.communicate(in, all)
	}
	switch action := in.action(); {
	case in.fromOutside():
		return f.distinct(in)
	// Without a header, a count of 1 is only a guess, so the id may still vary.
	case f.unstated && (action == "partition-id" && f.partitions == 1 || action == "replica-id" && f.replicas == 1):
		return f.distinct(in)
	case action == "partition-id":
		return variation{classes: classifyBy(f, func(d int) int { return d % f.partitions }), cause: in}
	case action == "replica-id":
		return variation{classes: f.byReplica(), cause: in}
	case action == "tuple":
		all.elements = slices.Clone(operands)
	case len(operands) == 1 && action == "get-tuple-element":
		index := scanner{src: in.attr("index")}
		return operands[0].element(index.number(1 << 30))
	case len(operands) == 1 && (action == "copy" || action == "opt-barrier" || in.finishes() || in.updates()):
		return operands[0]
	case action == "while":
		return f.loop(in, operands[0])
	case action == "conditional":
		f.require(in, operands[0])
		result, _ := f.merge(f.run(in.callees[0], operands[1:2]), operands[0])
		for i, branch := range in.callees[1:] {
			result, _ = f.merge(result, f.run(branch, operands[i+2:i+3]))
		}
		return result
	case len(in.callees) == 1 && (action == "call" || action == "fusion" || action == "async"):
		return f.run(in.callees[0], operands)
	case action == "custom-call":
		return f.customCall(c, in, all)
	}
	return all
}

// fromOutside reports whether each device takes the value from its own host, or
// from its own random state.
func (in *instruction) fromOutside() bool {
	switch in.opcode {
	case "infeed", "recv", "rng": // any other recv is a collective
		return true
	case "custom-call":
		return strings.Contains(in.attr("custom_call_target"), "callback")
	}
	return false
}

func (f *follower) loop(in *instruction, state variation) variation {
	var test variation
	for changed := true; changed && f.budget >= 0; {
		test = f.run(in.callees[0], []variation{state})
		state, changed = f.merge(state, f.run(in.callees[1], []variation{state}))
	}
	f.require(in, test)
	state, _ = f.merge(state, test)
	return state
}

// communicate returns the variation of a collective's result. Two groups get equal
// results if their members held equal values.
func (f *follower) communicate(in *instruction, operand variation) variation {
	if !in.comm.shares() {
		return f.join(operand, f.distinct(in))
	}
	if operand.classes == nil {
		return variation{}
	}
	key := gathering{operand.classes, in.comm.groups}
	result, ok := f.gathered[key]
	if !ok {
		labels, seen := make([]int, f.size()), map[string]int{}
		for _, part := range key.groups.parts {
			var held []byte
			for _, device := range part {
				held = binary.AppendUvarint(held, uint64(key.classes.of[device]))
			}
			if seen[string(held)] == 0 {
				seen[string(held)] = len(seen) + 1
			}
			label := seen[string(held)]
			for _, device := range part {
				labels[device] = label
			}
		}
		result = classifyBy(f, func(d int) int { return labels[d] })
		f.gathered[key] = result
	}
	return variation{classes: result, cause: operand.cause}
}

func (f *follower) distinct(cause *instruction) variation {
	if f.apart == nil {
		f.apart = classifyBy(f, func(d int) int { return d })
	}
	return variation{classes: f.apart, cause: cause}
}

// sharded returns the variation of a value that has a sharding.
func (f *follower) sharded(cause *instruction, sharding string) variation {
	_, tiles, ok := strings.Cut(sharding, "devices=")
	switch {
	case strings.Contains(sharding, "manual"), strings.Contains(sharding, "maximal"),
		strings.Contains(sharding, "unreduced"), namesAxes(sharding):
		return f.distinct(cause)
	case !ok:
		return variation{}
	}
	if _, ok := f.shardings[sharding]; !ok {
		s := scanner{src: tiles}
		dims, order := s.tiles()
		if s.err != nil || len(dims) == 0 || strings.HasPrefix(sharding, "{{") {
			return f.distinct(cause)
		}
		copies, tile := 1, map[int]int{}
		if strings.Contains(tiles, "last_tile_dim_replicate") {
			copies = dims[len(dims)-1]
		}
		for i, partition := range order {
			tile[partition] = i / copies
		}
		f.shardings[sharding] = classifyBy(f, func(d int) int { return tile[d%f.partitions] })
	}
	return variation{classes: f.shardings[sharding], cause: cause}
}

// namesAxes reports whether a sharding over a mesh splits anything, as
// "{mesh['a'=2], [{'a'}]}" does.
func namesAxes(sharding string) bool {
	_, rest, ok := strings.Cut(sharding, "mesh[")
	return ok && (strings.Contains(rest, "{'") || strings.Contains(rest, `{"`))
}

// customCall knows the calls by which shard_map passes from whole arrays, on
// which all devices agree, to each device's shard, and back.
func (f *follower) customCall(c *computation, in *instruction, all variation) variation {
	switch in.target() {
	case "xla.sdy.LocalToGlobalShape", "SPMDShardToFullShape":
		return variation{}
	case "xla.sdy.GlobalToLocalShape", "SPMDFullToShardShape":
		shards := variation{elements: make([]variation, len(in.operands))}
		for i, j := range in.operands {
			whole := &c.body[j]
			_, before := firstArray(whole.shape)
			if _, after := firstArray(tupleElement(in.shape, i)); !slices.Equal(before, after) {
				shards.elements[i] = f.distinct(whole)
			}
			shards.elements[i] = f.join(shards.elements[i], all)
			joined := f.join(shards, shards.elements[i])
			shards.classes, shards.cause = joined.classes, joined.cause
		}
		return shards
	}
	return all
}

// tupleElement returns one shape of a tuple, or else the shape itself.
func tupleElement(shape string, i int) string {
	s := scanner{src: shape}
	if !s.accept('(') {
		return shape
	}
	for range i {
		s.shape()
		s.accept(',')
	}
	return s.shape()
}

// require records a caller whose predicate splits a group under it.
func (f *follower) require(caller *instruction, predicate variation) {
	if predicate.classes == nil || !caller.calls ||
		slices.ContainsFunc(f.found, func(d divergence) bool { return d.caller == caller }) {
		return
	}
	if op := f.split(caller, predicate.classes); op != nil {
		f.found = append(f.found, divergence{caller, predicate.cause, op})
	}
}

// split returns a collective, at or under in, whose members are in two classes.
func (f *follower) split(in *instruction, by *classes) *instruction {
	if in.comm != nil {
		f.budget -= f.size()
		for _, part := range in.comm.groups.parts {
			if slices.ContainsFunc(part, func(d int) bool { return by.of[d] != by.of[part[0]] }) {
				return in
			}
		}
	}
	for _, c := range in.callees {
		op, ok := f.checked[splitting{by, c}]
		for i := 0; !ok && c.communicates && op == nil && i < len(c.body) && f.budget >= 0; i++ {
			op = f.split(&c.body[i], by)
		}
		f.checked[splitting{by, c}] = op
		if op != nil {
			return op
		}
	}
	return nil
}
