package hlo

import (
	"bytes"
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
				return nil, to.comp.module.file.ErrorAt(int(in.start),
					"this %s needs a control edge; give it a name and a line of its own", in.opcode)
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

// gaining marks the keys of after, to spare most instructions a look-up.
func (c *computation) gaining(after map[int32][]int32) []bool {
	marks := make([]bool, len(c.body))
	for i := range after {
		marks[i] = true
	}
	return marks
}

// order sorts the instructions so that each follows its inputs, old and new.
// One that is needed sooner is pulled up, and the rest keep their order.
func (c *computation) order(after map[int32][]int32) (order []int32, acyclic bool) {
	const open, placed = 1, 2
	state, gaining := make([]uint8, len(c.body)), c.gaining(after)
	var stack []int32
	order = make([]int32, 0, len(c.body))
	for i := range c.body {
		// Old inputs come earlier in the text, and so are placed already.
		if state[i] == 0 && !gaining[i] {
			order, state[i] = append(order, int32(i)), placed
			continue
		}
		for stack = append(stack, int32(i)); len(stack) > 0; {
			top := stack[len(stack)-1]
			if state[top] != 0 {
				stack = stack[:len(stack)-1]
				if state[top] == open {
					order, state[top] = append(order, top), placed
				}
				continue
			}
			state[top] = open
			var added []int32
			if gaining[top] {
				added = after[top]
			}
			for _, inputs := range [...][]int32{added, c.body[top].after, c.body[top].operands} {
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
		return nil, fmt.Errorf("%s: the edges would change the schedule of computation %s; "+
			"rewrite the module before it is scheduled", m.file.Name, c.name)
	}
	w, slot, gaining := editor{data: m.file.Data}, 0, c.gaining(after)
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
		var mark, insert []byte
		at := cmp.Or(in.afterEnd, in.end)
		if gaining[i] {
			insert = c.insertion(in, after[i])
		}
		if i == c.root && !c.marked { // it was the root only by coming last
			mark = []byte("ROOT ")
		}
		switch {
		case old == in && insert == nil:
		case old == in:
			w.replace(at, at, insert)
		case mark == nil && insert == nil:
			w.move(in, old)
		default:
			w.replace(old.start, old.end, slices.Concat(mark, w.data[in.start:at], insert, w.data[at:in.end]))
		}
	}
	return w.edits, nil
}

// An editor collects a computation's edits, in order.
type editor struct {
	data     []byte
	edits    []format.Edit
	from, to uint32 // the text that the last edit moves, if it is a move
}

func (w *editor) replace(start, end uint32, text []byte) {
	w.edits, w.from, w.to = append(w.edits, format.Edit{Start: int(start), End: int(end), Text: text}), 0, 0
}

// move puts an instruction in another's place. Neighbours mostly move together,
// and then share an edit.
func (w *editor) move(in, old *instruction) {
	n := len(w.edits) - 1
	if w.to != 0 && w.to <= in.start && bytes.Equal(w.data[w.to:in.start], w.data[w.edits[n].End:old.start]) {
		w.edits[n].End, w.edits[n].Text = int(old.end), w.data[w.from:in.end:in.end]
	} else {
		w.replace(old.start, old.end, w.data[in.start:in.end:in.end])
		w.from = in.start
	}
	w.to = in.end
}

// insertion returns the text that gives an instruction more predecessors.
func (c *computation) insertion(in *instruction, after []int32) (text []byte) {
	for _, j := range after {
		text = append(text, ", "...)
		if c.body[j].percent {
			text = append(text, '%')
		}
		text = append(text, c.body[j].name...)
	}
	if text != nil && in.afterEnd == 0 {
		text = fmt.Appendf(nil, ", control-predecessors={%s}", text[len(", "):])
	}
	return text
}

// sortEdits puts a file's edits in order, and checks that they do not overlap,
// as they would inside an inline computation whose caller moves.
func sortEdits(f *format.File, edits []format.Edit) error {
	slices.SortFunc(edits, func(a, b format.Edit) int { return cmp.Compare(a.Start, b.Start) })
	for i := 1; i < len(edits); i++ {
		if edits[i].Start < edits[i-1].End {
			return f.ErrorAt(edits[i].Start,
				"this inline computation needs a control edge and must move too; define it on its own")
		}
	}
	return nil
}
