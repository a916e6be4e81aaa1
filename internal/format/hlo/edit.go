package hlo

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
)

// additions are the new control predecessors of a module's instructions, by
// the index of the computation and of the instruction.
type additions map[int]map[int32][]int32

// sortPatch assigns a patch's edges to the instructions that they were made from.
func sortPatch(p graph.Patch, sites []site) (map[*module]additions, error) {
	added := map[*module]additions{}
	for _, e := range p {
		from, to := sites[e.From], sites[e.To]
		if from.comp == nil || from.comp != to.comp || from.index == to.index {
			return nil, errors.New("an HLO control edge must join two instructions of one computation")
		}
		for _, in := range []*instruction{from.instruction(), to.instruction()} {
			if in.nested {
				return nil, to.comp.module.file.ErrorAt(int(in.start), "this %s needs a control edge; give it a name and a line of its own", in.opcode)
			}
		}
		if added[to.comp.module] == nil {
			added[to.comp.module] = additions{}
		}
		after := added[to.comp.module][to.comp.index]
		if after == nil {
			after = map[int32][]int32{}
			added[to.comp.module][to.comp.index] = after
		}
		if !slices.Contains(after[to.index], from.index) && !slices.Contains(to.instruction().after, from.index) {
			after[to.index] = append(after[to.index], from.index)
		}
	}
	return added, nil
}

// order sorts the instructions so that each follows its inputs, old and new.
// One that is needed sooner is pulled up, and the rest keep their order.
func (c *computation) order(after map[int32][]int32) (order []int32, acyclic bool) {
	const open, placed = 1, 2
	state, gains := make([]uint8, len(c.body)), make([]bool, len(c.body))
	for i := range after {
		gains[i] = true
	}
	var stack []int32
	order = make([]int32, 0, len(c.body))
	for i := range c.body {
		// Old inputs come earlier in the text, and so are placed already.
		if state[i] == 0 && !gains[i] {
			order, state[i] = append(order, int32(i)), placed
			continue
		}
		for stack = append(stack, int32(i)); len(stack) > 0; {
			top := stack[len(stack)-1]
			if state[top] != 0 {
				if stack = stack[:len(stack)-1]; state[top] == open {
					order, state[top] = append(order, top), placed
				}
				continue
			}
			state[top] = open
			for _, inputs := range [...][]int32{after[top], c.body[top].after, c.body[top].operands} {
				for _, j := range slices.Backward(inputs) {
					if state[j] == open {
						return nil, false
					}
					if state[j] == 0 {
						stack = append(stack, j)
					}
				}
			}
		}
	}
	return order, true
}

// edits writes control predecessors into a computation. XLA wants each defined
// before it is named, so instructions may have to trade places. The space and
// comments between them stay where they are.
func (m *module) edits(c *computation, after map[int32][]int32) ([]format.Edit, error) {
	order, acyclic := c.order(after)
	switch {
	case !acyclic:
		return nil, fmt.Errorf("%s: the edges would make a cycle in computation %s", m.file.Name, c.name)
	case m.scheduled && !slices.IsSorted(order):
		return nil, fmt.Errorf("%s: the edges would change the schedule of computation %s; rewrite the module before it is scheduled", m.file.Name, c.name)
	}
	var edits []format.Edit
	slot := 0
	for _, i := range order {
		in := &c.body[i]
		if in.nested {
			continue
		}
		for c.body[slot].nested {
			slot++
		}
		old := &c.body[slot]
		slot++
		at, insert := c.insertion(in, after[i])
		if old == in {
			if insert != nil {
				edits = append(edits, format.Edit{Start: int(at), End: int(at), Text: insert})
			}
			continue
		}
		var mark []byte
		if i == c.root && !c.marked { // it was the root only by coming last
			mark = []byte("ROOT ")
		}
		moved := m.file.Data[in.start:in.end:in.end]
		if mark != nil || insert != nil {
			moved = slices.Concat(mark, m.file.Data[in.start:at], insert, m.file.Data[at:in.end])
		}
		edits = append(edits, format.Edit{Start: int(old.start), End: int(old.end), Text: moved})
	}
	return edits, nil
}

// insertion returns the text that gives an instruction more predecessors.
func (c *computation) insertion(in *instruction, after []int32) (at uint32, text []byte) {
	for _, j := range after {
		if text = append(text, ", "...); c.body[j].percent {
			text = append(text, '%')
		}
		text = append(text, c.body[j].name...)
	}
	if text != nil && in.afterEnd == 0 {
		text = fmt.Appendf(nil, ", control-predecessors={%s}", text[len(", "):])
	}
	return cmp.Or(in.afterEnd, in.end), text
}

// sortEdits puts a file's edits in order, and checks that they do not overlap,
// as they would inside an inline computation whose caller moves.
func sortEdits(f *format.File, edits []format.Edit) error {
	slices.SortFunc(edits, func(a, b format.Edit) int { return cmp.Compare(a.Start, b.Start) })
	for i := 1; i < len(edits); i++ {
		if edits[i].Start < edits[i-1].End {
			return f.ErrorAt(edits[i].Start, "this inline computation needs a control edge and must move too; define it on its own")
		}
	}
	return nil
}
