package hlo

import (
	"encoding/binary"
	"slices"
	"strings"
)

// Classes number a module's devices so that those with one number are known to
// hold the same value. Nil means that all do. They are interned.
type classes struct{ of []int32 }

// A spread says how a value varies between devices.
type spread struct {
	classes  *classes
	cause    *instruction // where the variation comes from
	elements []spread     // of a tuple, if they are told apart
}

// A divergence is a collective that only some of its members may reach.
type divergence struct{ caller, cause, op *instruction }

// A tracer follows values through a module, to find the loops and conditionals
// whose predicates differ between the members of a collective inside them.
type tracer struct {
	*module
	interned       map[string]*classes
	joined         map[[2]*classes]*classes
	gathered       map[gathering]*classes
	checked        map[splitting]*instruction
	shardings      map[string]*classes
	apart          *classes // in which every device is alone
	replicaClasses *classes
	found          []divergence
	budget         int
	depth          int
}

type gathering struct {
	classes *classes
	groups  *deviceGroups
}

type splitting struct {
	classes *classes
	comp    *computation
}

// divergences also reports whether the search was finished.
func (m *module) divergences() (found []divergence, finished bool) {
	t := &tracer{
		module: m, interned: map[string]*classes{}, joined: map[[2]*classes]*classes{},
		gathered: map[gathering]*classes{}, checked: map[splitting]*instruction{}, shardings: map[string]*classes{},
		budget: 1<<22 + 4*len(m.file.Data),
	}
	t.run(m.entry, nil)
	return t.found, t.budget >= 0
}

// chooses reports whether any collective is under a predicate.
func (m *module) chooses() bool {
	return slices.ContainsFunc(m.computations, func(c *computation) bool {
		for _, i := range c.launches {
			if in := &c.body[i]; in.calls && (in.action() == "while" || in.action() == "conditional") {
				return true
			}
		}
		return false
	})
}

// classifyBy makes the classes in which devices with equal labels fall together.
func classifyBy[L comparable](t *tracer, label func(device int) L) *classes {
	if t.budget -= t.size(); t.budget < 0 {
		return nil
	}
	c, numbers := &classes{make([]int32, t.size())}, map[L]int32{}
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
	if t.interned[string(key)] == nil {
		t.interned[string(key)] = c
	}
	return t.interned[string(key)]
}

// join is the spread of something computed from both a and b.
func (t *tracer) join(a, b spread) spread {
	a.elements = nil
	switch pair := [2]*classes{a.classes, b.classes}; {
	case a.classes == nil:
		a.classes, a.cause = b.classes, b.cause
	case b.classes != nil && a.classes != b.classes:
		if t.joined[pair] == nil {
			t.joined[pair] = classifyBy(t, func(d int) [2]int32 { return [2]int32{pair[0].of[d], pair[1].of[d]} })
		}
		a.classes = t.joined[pair]
	}
	return a
}

// merge is join, element by element. It reports whether that changed a.
func (t *tracer) merge(a, b spread) (spread, bool) {
	merged := t.join(a, b)
	changed := merged.classes != a.classes
	if t.budget--; t.budget >= 0 && a.elements != nil {
		merged.elements = make([]spread, len(a.elements))
		for i := range a.elements {
			var grew bool
			merged.elements[i], grew = t.merge(a.elements[i], b.element(i))
			changed = changed || grew
		}
	}
	return merged, changed
}

func (s spread) element(i int) spread {
	if i < len(s.elements) {
		return s.elements[i]
	}
	return spread{classes: s.classes, cause: s.cause}
}

// run returns the spread of a computation's result.
func (t *tracer) run(c *computation, args []spread) spread {
	if t.budget -= len(c.body); t.budget < 0 || t.depth > maxCallDepth {
		t.budget = -1
		return spread{}
	}
	t.depth++
	values := make([]spread, len(c.body))
	var operands []spread
	for i := range c.body {
		in := &c.body[i]
		operands = operands[:0]
		for _, j := range in.operands {
			operands = append(operands, values[j])
		}
		switch {
		case in.opcode != "parameter":
			values[i] = t.step(c, in, operands)
		case c == t.entry:
			values[i] = t.input(in)
		case int(in.parameter) < len(args):
			values[i] = args[in.parameter]
		}
	}
	t.depth--
	return values[c.root]
}

// input returns the spread of a parameter of the entry.
func (t *tracer) input(in *instruction) (s spread) {
	if sharding := in.attr("sharding"); t.partitioned() || sharding == "{manual}" {
		s = t.sharded(in, sharding)
	}
	// Each replica is fed by itself, unless the module says that all get one value.
	if same := in.attr("parameter_replication"); t.replicas > 1 && (same == "" || strings.Contains(same, "false")) {
		s = t.join(s, spread{classes: t.byReplica(), cause: in})
	}
	return s
}

func (t *tracer) byReplica() *classes {
	if t.replicaClasses == nil {
		t.replicaClasses = classifyBy(t, func(d int) int { return d / t.partitions })
	}
	return t.replicaClasses
}

func (t *tracer) step(c *computation, in *instruction, operands []spread) spread {
	var all spread
	for _, operand := range operands {
		all = t.join(all, operand)
	}
	if in.comm != nil {
		return t.communicate(in, all)
	}
	switch action := in.action(); {
	case in.fromOutside(), t.unstated && (action == "partition-id" && t.partitions == 1 || action == "replica-id" && t.replicas == 1):
		return t.distinct(in)
	case action == "partition-id":
		return spread{classes: classifyBy(t, func(d int) int { return d % t.partitions }), cause: in}
	case action == "replica-id":
		return spread{classes: t.byReplica(), cause: in}
	case action == "tuple":
		all.elements = slices.Clone(operands)
	case len(operands) == 1 && action == "get-tuple-element":
		index := scanner{src: in.attr("index")}
		return operands[0].element(index.number(1 << 30))
	case len(operands) == 1 && (action == "copy" || action == "opt-barrier" || in.finishes() || in.updates()):
		return operands[0]
	case action == "while":
		return t.loop(in, operands[0])
	case action == "conditional":
		t.require(in, operands[0])
		result, _ := t.merge(t.run(in.callees[0], operands[1:2]), operands[0])
		for i, branch := range in.callees[1:] {
			result, _ = t.merge(result, t.run(branch, operands[i+2:i+3]))
		}
		return result
	case len(in.callees) == 1 && (action == "call" || action == "fusion" || action == "async"):
		return t.run(in.callees[0], operands)
	case action == "custom-call":
		return t.customCall(c, in, all)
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

func (t *tracer) loop(in *instruction, state spread) spread {
	var test spread
	for changed := true; changed && t.budget >= 0; {
		test = t.run(in.callees[0], []spread{state})
		state, changed = t.merge(state, t.run(in.callees[1], []spread{state}))
	}
	t.require(in, test)
	state, _ = t.merge(state, test)
	return state
}

// communicate returns the spread of a collective's result. Two groups get equal
// results if their members held equal values.
func (t *tracer) communicate(in *instruction, operand spread) spread {
	if !in.comm.shares() {
		return t.join(operand, t.distinct(in))
	}
	if operand.classes == nil {
		return spread{}
	}
	key := gathering{operand.classes, in.comm.groups}
	result, ok := t.gathered[key]
	if !ok {
		labels, seen := make([]int, t.size()), map[string]int{}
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
		result = classifyBy(t, func(d int) int { return labels[d] })
		t.gathered[key] = result
	}
	return spread{classes: result, cause: operand.cause}
}

func (t *tracer) distinct(cause *instruction) spread {
	if t.apart == nil {
		t.apart = classifyBy(t, func(d int) int { return d })
	}
	return spread{classes: t.apart, cause: cause}
}

// sharded returns the spread of a value that has a sharding.
func (t *tracer) sharded(cause *instruction, sharding string) spread {
	_, tiles, ok := strings.Cut(sharding, "devices=")
	switch {
	case strings.Contains(sharding, "manual") || strings.Contains(sharding, "maximal") || strings.Contains(sharding, "unreduced") || namesAxes(sharding):
		return t.distinct(cause)
	case !ok:
		return spread{}
	}
	if _, ok := t.shardings[sharding]; !ok {
		s := scanner{src: tiles}
		dims, order := s.tiles()
		if s.err != nil || len(dims) == 0 || strings.HasPrefix(sharding, "{{") {
			return t.distinct(cause)
		}
		copies, tile := 1, map[int]int{}
		if strings.Contains(tiles, "last_tile_dim_replicate") {
			copies = dims[len(dims)-1]
		}
		for i, partition := range order {
			tile[partition] = i / copies
		}
		t.shardings[sharding] = classifyBy(t, func(d int) int { return tile[d%t.partitions] })
	}
	return spread{classes: t.shardings[sharding], cause: cause}
}

// namesAxes reports whether a sharding over a mesh splits anything, as
// "{mesh['a'=2], [{'a'}]}" does.
func namesAxes(sharding string) bool {
	_, rest, ok := strings.Cut(sharding, "mesh[")
	return ok && (strings.Contains(rest, "{'") || strings.Contains(rest, `{"`))
}

// customCall knows the calls by which shard_map passes from whole arrays, on
// which all devices agree, to each device's shard, and back.
func (t *tracer) customCall(c *computation, in *instruction, all spread) spread {
	switch in.target() {
	case "xla.sdy.LocalToGlobalShape", "SPMDShardToFullShape":
		return spread{}
	case "xla.sdy.GlobalToLocalShape", "SPMDFullToShardShape":
		shards := spread{elements: make([]spread, len(in.operands))}
		for i, j := range in.operands {
			whole := &c.body[j]
			_, before := firstArray(whole.shape)
			if _, after := firstArray(tupleElement(in.shape, i)); !slices.Equal(before, after) {
				shards.elements[i] = t.distinct(whole)
			}
			shards.elements[i] = t.join(shards.elements[i], all)
			joined := t.join(shards, shards.elements[i])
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
func (t *tracer) require(caller *instruction, predicate spread) {
	if predicate.classes == nil || !caller.calls || slices.ContainsFunc(t.found, func(d divergence) bool { return d.caller == caller }) {
		return
	}
	if op := t.split(caller, predicate.classes); op != nil {
		t.found = append(t.found, divergence{caller, predicate.cause, op})
	}
}

// split returns a collective, at or under in, whose members are in two classes.
func (t *tracer) split(in *instruction, by *classes) *instruction {
	if in.comm != nil {
		t.budget -= t.size()
		for _, part := range in.comm.groups.parts {
			if slices.ContainsFunc(part, func(d int) bool { return by.of[d] != by.of[part[0]] }) {
				return in
			}
		}
	}
	for _, c := range in.callees {
		op, ok := t.checked[splitting{by, c}]
		for i := 0; !ok && c.talks && op == nil && i < len(c.body) && t.budget >= 0; i++ {
			op = t.split(&c.body[i], by)
		}
		if t.checked[splitting{by, c}] = op; op != nil {
			return op
		}
	}
	return nil
}
