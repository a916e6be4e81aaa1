package flight

import (
	"encoding/binary"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep-sched/lockstep/internal/model/trace"
)

// A frameKey is a frame as a dump holds it.
type frameKey struct {
	function, file string
	line           int64
}

type frame struct {
	trace.Frame
	file   string
	python bool
}

var nativeExtensions = []string{".c", ".cc", ".cpp", ".cu", ".h", ".hpp", ".so", ".S"}

func newFrame(k frameKey) frame {
	file, where := strings.ReplaceAll(k.file, `\`, "/"), ":"+strconv.FormatInt(k.line, 10)+" in "+k.function
	f := frame{python: file != "" && file != "??" && !slices.Contains(nativeExtensions, path.Ext(file))}
	f.Text = file + where
	// Directories may differ between hosts, so the key leaves them out.
	f.file, f.Key = f.Text[:len(file)], f.Text[strings.LastIndexByte(file, '/')+1:]
	return f
}

func (f frame) batches() bool { return strings.HasSuffix(f.Text, " in batch_isend_irecv") }

// newOrigin keeps the frames that are Python, and no part of PyTorch.
func newOrigin(all []frame) trace.Origin {
	root := torchRoot(all)
	var user []trace.Frame
	for _, f := range all {
		if f.python && (root == "" || !strings.HasPrefix("/"+f.file, root)) {
			user = append(user, f.Frame)
		}
	}
	if user == nil { // PyTorch itself made the call, as in a backward pass
		return trace.Origin{Source: all[0].Text}
	}
	return trace.Origin{Source: trace.SourceOf(user), Stack: user}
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

// originOf interns the stack of an entry.
func (d *decoder) originOf(frames value) trace.OriginID {
	key := d.key[:0]
	for v := range d.elements(frames) {
		d.budget--
		if v.kind == dict && d.budget >= 0 {
			key = binary.LittleEndian.AppendUint32(key, uint32(d.frameOf(v)))
		}
	}
	d.key = key
	if len(key) == 0 {
		return 0
	}
	id, ok := d.originIDs[string(key)]
	if !ok {
		origin := d.catalog.origin(key)
		id = d.ShareOrigin(&origin.Origin)
		if d.originIDs[string(key)] = id; origin.batches {
			d.batchOrigins[id] = true
		}
		d.budget -= len(origin.Source)
	}
	return id
}

// frameOf interns a frame, and returns its index. A pickle has one dict for all uses
// of a frame, so the answer is kept with the dict.
func (d *decoder) frameOf(v value) int32 {
	b := &d.boxes[v.n]
	if b.frame != 0 {
		return b.frame - 1
	}
	var k frameKey
	for key, v := range d.members(v) {
		switch key {
		case "name":
			k.function = d.text(v)
		case "filename":
			k.file = d.text(v)
		case "line":
			k.line = v.n
		}
	}
	index, ok := d.frameIDs[k]
	if !ok {
		index = d.catalog.frame(k)
		d.frameIDs[k] = index
		d.budget -= len(k.function) + len(k.file)
	}
	b.frame = index + 1
	return index
}
