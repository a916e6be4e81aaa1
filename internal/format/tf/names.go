package tf

import (
	"hash/maphash"
	"math/bits"
	"runtime"
	"sync"

	"github.com/lockstep-sched/lockstep/graph"
)

// A nameTable finds nodes by name, by open addressing. A slot holds a node's
// index plus one in the bits that number the slots, and its hash in the rest.
// It is a tenth the size of a map, and gives the collector nothing to scan.
type nameTable []uint32

var nameSeed = maphash.MakeSeed()

func hashName(name string) uint32 { return uint32(maphash.String(nameSeed, name)) }

// indexNames returns a node whose name is taken, or -1.
func (b *body) indexNames() int32 {
	b.names = make(nameTable, 1<<bits.Len(uint(len(b.hashes)+len(b.hashes)/2+1)))
	const burst = 128
	mask := uint32(len(b.names) - 1)
	for v, hash := range b.hashes {
		// A large table misses the cache at every name. Loading slots in a burst lets those waits overlap.
		if v%burst == 0 {
			var loaded uint32
			for _, later := range b.hashes[v:min(v+burst, len(b.hashes))] {
				loaded += b.names[later&mask]
			}
			runtime.KeepAlive(loaded)
		}
		i := hash & mask
		for ; b.names[i] != 0; i = (i + 1) & mask {
			if slot := b.names[i]; (slot^hash)&^mask == 0 && b.name(int32(slot&mask)-1) == b.name(int32(v)) {
				return int32(v)
			}
		}
		b.names[i] = hash&^mask | uint32(v+1)
	}
	return -1
}

// find returns the node with that name, or -1.
func (b *body) find(name string) int32 { return b.findHashed(name, hashName(name)) }

func (b *body) findHashed(name string, hash uint32) int32 {
	mask := uint32(len(b.names) - 1)
	for i := hash & mask; b.names[i] != 0; i = (i + 1) & mask {
		if slot := b.names[i]; (slot^hash)&^mask == 0 && b.name(int32(slot&mask)-1) == name {
			return int32(slot&mask) - 1
		}
	}
	return -1
}

// A finder finds the inputs of one node after another. A large table misses the processor's
// cache at every look-up, so it keeps a small one of the likely nodes: those just passed, and
// the neighbours of those just found, since a backward pass walks back along the forward one.
type finder struct {
	*body
	likely [1 << 10]int32
	last   int32 // the node before the one at hand
	misses int   // since the last likely node was found
}

func (f *finder) expect(v int32) { f.likely[f.hashes[v]%uint32(len(f.likely))] = v }

func (f *finder) find(name string) int32 {
	const neighbours, patience = 24, 16
	if f.last >= 0 && int(f.nodes[f.last].nameLen) == len(name) && f.name(f.last) == name {
		return f.last // which is often the one, and needs no hash
	}
	hash := hashName(name)
	if v := f.likely[hash%uint32(len(f.likely))]; f.hashes[v] == hash && f.name(v) == name {
		f.misses = 0
		return v
	}
	found := f.findHashed(name, hash)
	// Where inputs lie anywhere, neighbours only cost time, so they are tried just now and then.
	f.misses++
	if f.misses > patience && f.misses%patience != 0 {
		return found
	}
	var loaded byte // the names, so that the waits for them overlap
	for v := max(found-neighbours, 0); v < min(found+neighbours, f.len()); v++ {
		f.expect(v)
		loaded += f.file.wire[f.nodes[v].name]
	}
	runtime.KeepAlive(loaded)
	return found
}

// symbols numbers the op types and the device strings of a file.
type symbols struct {
	custom map[string]graph.Kind

	mu               sync.Mutex // held while scanning adds to the rest
	ops              []*opType
	devices          []device
	opIDs, deviceIDs map[string]int32
}

func intern[T any](ids *map[string]int32, list *[]T, name string, parse func(string) T) int32 {
	id, ok := (*ids)[name]
	if !ok {
		if *ids == nil {
			*ids = map[string]int32{}
		}
		id = int32(len(*list))
		(*ids)[name], *list = id, append(*list, parse(name))
	}
	return id
}

// A symbolCache spares one goroutine the lock and the maps of symbols.
type symbolCache struct {
	*symbols
	recentOps     [128]cached
	recentDevices [16]cached
}

type cached struct {
	name string
	id   int32 // plus one
}

func slot(cache []cached, name string) *cached {
	if name == "" {
		return &cache[0]
	}
	hash := len(name)*31 + int(name[0])*7 + int(name[len(name)/2])*3 + int(name[len(name)-1])
	return &cache[hash&(len(cache)-1)]
}

func (c *symbolCache) op(name string) int32 {
	e := slot(c.recentOps[:], name)
	if e.id == 0 || e.name != name {
		c.mu.Lock()
		defer c.mu.Unlock()
		*e = cached{name, 1 + intern(&c.opIDs, &c.ops, name, func(s string) *opType { return classify(s, c.custom) })}
	}
	return e.id - 1
}

func (c *symbolCache) device(name string) int32 {
	e := slot(c.recentDevices[:], name)
	if e.id == 0 || e.name != name {
		c.mu.Lock()
		defer c.mu.Unlock()
		*e = cached{name, 1 + intern(&c.deviceIDs, &c.devices, name, parseDevice)}
	}
	return e.id - 1
}
