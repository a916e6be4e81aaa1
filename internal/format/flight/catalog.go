package flight

import (
	"encoding/binary"
	"math/bits"
	"slices"
	"strings"
	"sync"

	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/model/trace"
)

// A catalog holds the ops, frames, stacks and lists of calls of all the dumps of a job.
// Ranks repeat each other, so it grows far more slowly than the job.
type catalog struct {
	mu      sync.Mutex
	ops     map[string]knownOp
	frameID map[frameKey]int32
	frames  []frame
	origins map[string]*knownOrigin // by the IDs of their frames
	lists   map[uint64][]trace.Call // by their digests
}

type knownOp struct {
	*trace.Op
	opInfo
}

type knownOrigin struct {
	trace.Origin
	batches bool
}

func catalogOf(f *format.File) *catalog {
	c := &catalog{
		ops: map[string]knownOp{}, frameID: map[frameKey]int32{}, origins: map[string]*knownOrigin{},
		lists: map[uint64][]trace.Call{},
	}
	if f.Common == nil {
		return c
	}
	first, _ := f.Common.LoadOrStore((*catalog)(nil), c)
	return first.(*catalog)
}

// op returns the op with a key, which decode makes if no dump has had it.
func (c *catalog) op(key []byte, decode func() (trace.Op, opInfo)) knownOp {
	c.mu.Lock()
	defer c.mu.Unlock()
	known, ok := c.ops[string(key)]
	if !ok {
		op, info := decode()
		known = knownOp{&op, info}
		c.ops[string(key)] = known
	}
	return known
}

// frame returns the ID of a frame.
func (c *catalog) frame(k frameKey) int32 {
	c.mu.Lock()
	defer c.mu.Unlock()
	id, ok := c.frameID[k]
	if !ok {
		k.function, k.file = strings.Clone(k.function), strings.Clone(k.file)
		id = int32(len(c.frames))
		c.frameID[k], c.frames = id, append(c.frames, newFrame(k))
	}
	return id
}

// origin returns that of a stack, which is given as four bytes for each frame's ID.
func (c *catalog) origin(stack []byte) *knownOrigin {
	c.mu.Lock()
	defer c.mu.Unlock()
	origin := c.origins[string(stack)]
	if origin == nil {
		var all []frame
		for id := range slices.Chunk(stack, 4) {
			all = append(all, c.frames[binary.LittleEndian.Uint32(id)])
		}
		origin = &knownOrigin{newOrigin(all), slices.ContainsFunc(all, frame.batches)}
		c.origins[string(stack)] = origin
	}
	return origin
}

// calls returns a copy of a dump's calls, which is that of an earlier dump if the two are equal.
func (c *catalog) calls(own []trace.Call) []trace.Call {
	var digest uint64
	for _, call := range own {
		word := uint64(call.Place)<<32 ^ uint64(call.Seq)<<8 ^ uint64(call.Op)<<20 ^ uint64(call.State)
		digest = bits.RotateLeft64(digest^word, 23) * 0x9e3779b97f4a7c15
	}
	c.mu.Lock()
	list := c.lists[digest]
	c.mu.Unlock()
	if !slices.Equal(list, own) {
		list = slices.Clone(own)
		c.mu.Lock()
		defer c.mu.Unlock()
		c.lists[digest] = list
	}
	return list
}
