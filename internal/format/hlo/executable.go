package hlo

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strconv"

	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/model/trace"
)

// An Executable is a module that a process was seen to run.
type Executable struct {
	module *module
	owners []int
}

// ReadExecutable parses a module. The owners are the process of each of its devices.
func ReadExecutable(name string, text []byte, owners []int) (*Executable, error) {
	modules, err := parse(&format.File{Name: name, Data: text}, nil, pieceSize)
	switch {
	case err != nil:
		return nil, err
	case len(modules) != 1 || modules[0].size() != len(owners):
		return nil, errors.New("its text is not that of one module on its devices")
	}
	return &Executable{modules[0], owners}, nil
}

// Difference returns how two executables differ in their collectives, in what steers them or in what feeds them,
// or nil. It names the ranks that run each. If certain is false, they may yet agree.
func (e *Executable) Difference(other *Executable, ranks [2][]int) (cause finding.Cause, certain bool) {
	modules, traces := program{{ranks[0][0], e.module}, {ranks[1][0], other.module}}.traces(nil)
	if cause, differ := trace.Differences(traces); differ {
		entries := &cause.Differences[0].Entries
		entries[0].Ranks, entries[1].Ranks = ranks[0], ranks[1]
		return cause, true
	}
	if !slices.Equal(e.owners, other.owners) {
		return finding.MeshesDiffer{Ranks: ranks, Owners: [2][]int{e.owners, other.owners}}, true
	}
	args := [2][]formula{e.module.argumentsBeside(other.module), other.module.argumentsBeside(e.module)}
	cause = predicateChange(modules[0], modules[1], e.module.predicates(args[0]), other.module.predicates(args[1]))
	if cause != nil {
		_, certain = cause.(finding.PredicatesDiffer)
		return cause, certain
	}
	ours, theirs := e.module.feedsFrom(args[0]), other.module.feedsFrom(args[1])
	changed, repacked := compareFeeds(ours, theirs)
	ops := func(i int) [2]finding.Node {
		return [2]finding.Node{modules[0].describe(ours[i].in), modules[1].describe(theirs[i].in)}
	}
	switch {
	case ours == nil || theirs == nil:
		return finding.ModuleUnread{Module: e.module.file.Name, Reason: "it is too intricate to compare"}, false
	case repacked >= 0:
		at := ops(repacked)
		sides := []finding.Packing{{Ranks: ranks[0], Op: at[0]}, {Ranks: ranks[1], Op: at[1]}}
		return finding.PackedDifferently{Sides: sides}, true
	case changed >= 0:
		// On a GPU, each process may time a library's kernel against a generated one, and choose otherwise.
		return finding.FeedsDiffer{Ops: ops(changed)}, maps.Equal(e.module.kernels(), other.module.kernels())
	}
	return nil, true
}

// argumentsBeside knows an argument by its name only if both modules have that name. Two functions may
// call one thing by different names.
func (m *module) argumentsBeside(other *module) []formula {
	shared := map[string]bool{}
	for i := range other.entry.body {
		if in := &other.entry.body[i]; in.opcode == "parameter" {
			shared[in.argumentName()] = true
		}
	}
	return m.arguments(func(in *instruction) string {
		if shared[in.argumentName()] {
			return in.argumentName()
		}
		return strconv.Itoa(int(in.parameter))
	})
}

// argumentName is JAX's path to a parameter of the entry, which holds where its number may not.
func (in *instruction) argumentName() string {
	return cmp.Or(attribute(in.attr("metadata"), "op_name"), strconv.Itoa(int(in.parameter)))
}

// kernels counts the custom calls by their target.
func (m *module) kernels() map[string]int {
	counts := map[string]int{}
	for target := range customTargets([]*process{{modules: []*module{m}}}) {
		counts[target]++
	}
	return counts
}

// SameTraffic reports whether two executables move the same bytes between the same devices, so that
// they finish even where they differ.
func (e *Executable) SameTraffic(other *Executable) bool {
	_, traces := program{{0, e.module}, {1, other.module}}.traces(nil)
	a, b := traces[0], traces[1]
	return slices.EqualFunc(a.Calls, b.Calls, func(x, y trace.Call) bool {
		ours, theirs := a.Op(x), b.Op(y)
		return ours.Name == theirs.Name && bytesOf(ours) == bytesOf(theirs) && slices.Equal(ours.Pairs, theirs.Pairs) &&
			(ours.Boundary != nil || a.Group(x.Group).Key == b.Group(y.Group).Key)
	})
}

func bytesOf(op *trace.Op) (total int64) {
	for _, t := range op.Tensors {
		count, _ := t.Shape.Count()
		total += count * int64(t.DType.Size())
	}
	return total
}

// A Steerer is an argument that decides whether a collective runs.
type Steerer struct {
	Parameter int
	Name      string
	// Sharded is set if each device may rightly have a value of its own.
	Sharded bool
	finding.PredicateVaries
}

// Steering returns those of some parameters that would make processes disagree on running a collective, if they
// passed different values. The doubt is why devices may disagree even if they pass the same, or nil.
func (e *Executable) Steering(parameters []int) (steerers []Steerer, doubt finding.Cause) {
	m := e.module
	if !m.chooses() {
		return nil, nil
	}
	search := func(varies int) []divergence {
		f := newFollower(m)
		f.inputs = func(in *instruction) variation {
			own, n := f.input(in), int(in.parameter)
			switch {
			case n == varies && own.classes == nil:
				return variation{classes: classifyBy(f, func(d int) int { return e.owners[d] }), cause: in}
			case n == varies || varies < 0 && !slices.Contains(parameters, n):
				return own
			}
			return variation{}
		}
		if f.run(m.entry, nil); f.budget < 0 {
			doubt = finding.PredicatesUntraced{File: m.file.Name}
		}
		return f.found
	}
	if found := search(-1); found != nil {
		doubt = m.describeDivergence(found[0])
	}
	for _, n := range parameters {
		for _, d := range search(n) {
			if in := d.cause; in.opcode == "parameter" && int(in.parameter) == n {
				sharded := newFollower(m).input(in).classes != nil
				steerers = append(steerers, Steerer{n, unquote(in.argumentName()), sharded, m.describeDivergence(d)})
				break
			}
		}
	}
	return steerers, doubt
}
