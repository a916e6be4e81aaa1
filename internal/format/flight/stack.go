package flight

import (
	"encoding/binary"
	"fmt"
	"path"
	"slices"
	"strings"
)

// A stack is the user's frames, innermost first.
type stack struct {
	frames []frame
	source string
}

type frame struct {
	function, file string
	line           int64
}

func (f frame) String() string { return fmt.Sprintf("%s:%d in %s", f.file, f.line, f.function) }

// same ignores directories, which may differ between hosts.
func (f frame) same(g frame) bool {
	return f.line == g.line && f.function == g.function && path.Base(f.file) == path.Base(g.file)
}

// newStack keeps the frames that are Python, and no part of PyTorch.
func newStack(all []frame) *stack {
	root := torchRoot(all)
	s := new(stack)
	for _, f := range all {
		native := slices.Contains([]string{".c", ".cc", ".cpp", ".cu", ".h", ".hpp", ".so", ".S"}, path.Ext(f.file))
		if !native && f.file != "" && f.file != "??" && (root == "" || !strings.HasPrefix("/"+f.file, root)) {
			s.frames = append(s.frames, f)
		}
	}
	if s.frames != nil { // or else PyTorch itself made the call, as in a backward pass
		all = s.frames
	}
	s.source = all[0].String()
	return s
}

// torchRoot finds PyTorch's directory, since users have ones named torch too.
func torchRoot(frames []frame) string {
	for _, f := range frames {
		for _, inside := range []string{"distributed/", "nn/", "autograd/", "_"} {
			file := "/" + f.file
			if i := strings.LastIndex(file, "/torch/"+inside); i >= 0 {
				return file[:i+len("/torch/")]
			}
		}
	}
	return ""
}

func (d *decoder) stackOf(frames value) int32 {
	key := d.key[:0]
	for v := range d.elements(frames) {
		if d.budget--; v.kind == dict && d.budget >= 0 {
			key = binary.LittleEndian.AppendUint32(key, uint32(d.frameOf(v)))
		}
	}
	if d.key = key; len(key) == 0 {
		return 0
	}
	id, ok := d.stackIDs[string(key)]
	if !ok {
		var all []frame
		for i := 0; i < len(key); i += 4 {
			all = append(all, d.frames[binary.LittleEndian.Uint32(key[i:])])
		}
		s := newStack(all)
		id, d.budget = int32(len(d.stacks)), d.budget-len(s.source)
		d.stackIDs[string(key)], d.stacks = id, append(d.stacks, s)
	}
	return id
}

// frameOf interns a frame. A pickle names one dict for each use of a frame.
func (d *decoder) frameOf(v value) int32 {
	b := &d.boxes[v.n]
	if b.frame == 0 {
		var f frame
		for key, v := range d.members(v) {
			switch key {
			case "name":
				f.function = d.text(v)
			case "filename":
				f.file = d.text(v)
			case "line":
				f.line = v.n
			}
		}
		if b.frame = d.frameIDs[f]; b.frame == 0 {
			d.frames = append(d.frames, frame{strings.Clone(f.function), strings.ReplaceAll(strings.Clone(f.file), `\`, "/"), f.line})
			b.frame, d.frameIDs[f] = int32(len(d.frames)), int32(len(d.frames))
			d.budget -= len(f.function) + len(f.file)
		}
	}
	return b.frame - 1
}
