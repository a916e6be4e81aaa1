package hlo

import "github.com/lockstep-sched/lockstep/internal/format"

const (
	// maxCopies bounds what copying a file's computations into their call sites
	// adds. Forty computations that each call the last twice would fill any memory.
	maxCopies = 1 << 21
	// maxCallDepth bounds the nesting of callers, each of which takes up to four scopes.
	maxCallDepth = format.MaxDepth/4 - 1
)

// countCopies adds the instructions that the module will gain to those of the
// modules before it, and fails past the limits.
func (m *module) countCopies(copies int) (int, error) {
	type extent struct {
		size, depth int
		called      bool
	}
	extents := make([]extent, len(m.computations))
	for i, c := range m.computations {
		e := &extents[i]
		if c.communicates {
			e.size = len(c.body)
		}
		for _, j := range c.launches {
			in := &c.body[j]
			if in.comm != nil {
				e.size += len(in.comm.pairs) / 8
			}
			for k := 0; in.calls && k < len(in.callees); k++ {
				callee, uses := &extents[in.callees[k].index], 1
				if k == 0 && in.action() == "while" {
					uses = 2 // the test comes before the body and after it
				}
				e.size, e.depth = e.size+uses*callee.size, max(e.depth, callee.depth+1)
				copies += uses * callee.size
				if !callee.called {
					copies, callee.called = copies-callee.size, true
				}
				if copies > maxCopies || e.depth > maxCallDepth {
					return 0, m.file.ErrorAt(int(in.start), "computation %s is called too often or too deeply: "+
						"the limits are %d copied instructions and %d levels",
						in.callees[k].name, maxCopies, maxCallDepth)
				}
			}
		}
	}
	return copies, nil
}
