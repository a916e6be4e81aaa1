package flight

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"reflect"
	"testing"

	"github.com/lockstep-sched/lockstep/internal/format"
)

// A pickler writes as Python's does, which gives every string and container a memo slot.
type pickler struct {
	data  []byte
	slots map[string]int
	next  int
}

func (p *pickler) put() {
	p.data = binary.LittleEndian.AppendUint32(append(p.data, opPut4), uint32(p.next))
	p.next++
}

func (p *pickler) get(slot int) {
	p.data = binary.LittleEndian.AppendUint32(append(p.data, opGet4), uint32(slot))
}

type (
	fields   []any // keys and values in turn
	elements []any
	memoSlot int
)

func (p *pickler) write(v any) {
	container := func(open, fill byte, items []any) {
		p.data = append(p.data, open)
		p.put()
		p.data = append(p.data, opMark)
		for _, item := range items {
			p.write(item)
		}
		p.data = append(p.data, fill)
	}
	switch v := v.(type) {
	case string:
		if slot, ok := p.slots[v]; ok {
			p.get(slot)
			return
		}
		p.data, p.slots[v] = append(append(p.data, opString1, byte(len(v))), v...), p.next
		p.put()
	case int:
		switch {
		case v < 1<<8:
			p.data = append(p.data, opInt1, byte(v))
		case v < 1<<16:
			p.data = binary.LittleEndian.AppendUint16(append(p.data, opInt2), uint16(v))
		case v < 1<<20:
			p.data = binary.LittleEndian.AppendUint32(append(p.data, opInt4), uint32(v))
		default:
			p.data = binary.LittleEndian.AppendUint64(append(p.data, opLong, 8), uint64(v))
		}
	case memoSlot:
		p.get(int(v))
	case fields:
		container(opEmptyDict, opSetItems, v)
	case elements:
		container(opEmptyList, opAppends, v)
	}
}

// steps pickles a rank's steps, numbered from first on, and then any other entries.
func steps(first int, others ...any) []byte {
	var entries elements
	for i := range 60 {
		entries = append(entries, fields{
			"record_id", i, "process_group", elements{fmt.Sprint(i % 2), "undefined"}, "collective_seq_id", first + i/2,
			"profiling_name", "nccl:all_reduce", "input_sizes", elements{elements{8 + i%3}}, "time", 1<<40 + i,
			"state", map[bool]string{true: "completed", false: "scheduled"}[i < 50],
			"frames", elements{fields{"name", "main", "filename", "train.py", "line", 10 + i%3}},
		})
	}
	p := pickler{data: []byte{opProto, 2}, slots: map[string]int{}}
	p.write(fields{"version", "2.10", "entries", append(entries, others...)})
	return append(p.data, opStop)
}

// bothWays reads a pickle with its repeats skipped and without, which must come to the same.
func bothWays(t *testing.T, data []byte) (skipped int) {
	t.Helper()
	f := &format.File{Name: "f", Data: data}
	var dumps [2]*dump
	for i := range dumps {
		d := new(decoder)
		d.begin(f)
		d.reset(data)
		read := []func(*format.File) (value, error){d.readPickle, d.read}[i]
		if root, err := read(f); err == nil && d.decode(root) == nil {
			dumps[i] = d.dump
		}
		for _, v := range d.items {
			if v.kind == repeat {
				skipped++
			}
		}
	}
	if !reflect.DeepEqual(dumps[0], dumps[1]) {
		t.Fatalf("%q reads otherwise when its repeats are skipped", data)
	}
	return skipped
}

func TestRepeatsReadAsIfTheyWereParsed(t *testing.T) {
	for _, first := range []int{1, 240, 1<<16 - 9, 1<<20 - 9, 1<<31 - 20} {
		if n := bothWays(t, steps(first)); n < 20 {
			t.Errorf("from %d on, only %d of 60 entries were skipped", first, n)
		}
	}
	// The last entry is one that was skipped, or a part of one.
	for slot := range memoSlot(12) {
		if n := bothWays(t, steps(1, 250+slot)); n != 0 {
			t.Errorf("slot %d was asked for, and still %d entries were skipped", 250+slot, n)
		}
	}
	r := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		data := steps(240)
		data[1+r.IntN(len(data)-1)] += byte(1 + r.IntN(3))
		bothWays(t, data)
	}
}

func FuzzRepeats(f *testing.F) {
	f.Add(steps(250))
	f.Fuzz(func(t *testing.T, data []byte) { bothWays(t, append([]byte{opProto}, data[min(1, len(data)):]...)) })
}
