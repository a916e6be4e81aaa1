package flight

import (
	"fmt"
	"strconv"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/text"
)

func (d *dump) describe(r record) string {
	return fmt.Sprintf("%s#%d of group %q", text.Name(d.calls[r.call].short), r.seq, d.groups[r.group].name)
}

// A label is what makes a node's name and key, which the ranks then share.
type label struct {
	short      string
	seq, index int32 // the index is its place in a batch
}

func (j *job) label(l label) (name, key string) {
	words, ok := j.labels[l]
	if !ok {
		if words[1] = strconv.Itoa(int(l.seq)); l.index > 0 {
			words[1] += "." + strconv.Itoa(int(l.index))
		}
		words[0] = l.short + "#" + words[1]
		j.labels[l] = words
	}
	return words[0], words[1]
}

func (j *job) addNodes() {
	total := 0
	for _, d := range j.dumps {
		total += len(d.records)
	}
	j.Grow(total, total, total)
	for _, g := range j.groups {
		g.id = j.AddGroup(graph.Group{Name: g.name, Ranks: g.ranks})
	}
	swaps := &swapFinder{leads: map[turn]sighting{}}
	framed := true
	for _, d := range j.dumps {
		j.addRank(d, swaps)
		swaps.endRank()
		framed, d.records = framed && (len(d.stacks) > 1 || len(d.records) == 0), nil
	}
	j.noteSwaps(swaps)
	j.noteUnfinished()
	j.noteLastCalls()
	j.AddNote(graph.Assumption, "the dumps were taken once the job had stopped or hung, no rank went on after an error in gloo, and ranks agree on what is never recorded: reduce ops, most roots, the splits of an all-to-all, and gloo's sends and receives")
	if !framed {
		j.AddNote(graph.Assumption, "calls of equal size and type were not swapped, which only stack frames could show; the pickled dumps have them")
	}
	if j.recounted {
		j.AddNote(graph.Assumption, "where a ring buffer has wrapped, the first unfinished send is for the first unfinished receive")
	}
}

// addRank chains one rank's records in the order that it launched them. Whether
// it then waited is not recorded, so all are taken to be asynchronous.
func (j *job) addRank(d *dump, swaps *swapFinder) {
	type channel struct {
		group int32
		kind  graph.Kind
		peer  int
	}
	counts := map[channel]int32{}
	previous, launch, batch, index := graph.None, graph.None, 0, int32(0)
	for i, r := range d.records {
		if index++; !r.joined {
			previous, launch, batch, index = max(previous, launch), graph.None, 0, 0
			if i+1 < len(d.records) && d.records[i+1].joined {
				batch = i + 1
			}
		}
		if r.dropped {
			continue
		}
		c, g := &d.calls[r.call], d.groups[r.group].group
		op, l := c.op, label{c.short, r.seq, index}
		if op.Group, op.Batch = g.id, batch; c.root {
			op.Root = d.rank
		} else if g.inferred || len(g.ranks) < len(g.listed) {
			op.Root = graph.NoRank // it may be a rank that is not here
		}
		if op.Kind.PointToPoint() {
			var ok bool
			if op.Peer, ok = j.peerOf(d, r); !ok {
				continue
			}
			on := channel{r.group, op.Kind, op.Peer}
			counts[on]++
			l.seq, l.index = counts[on], 0
		}
		n := graph.Node{Type: c.name, Rank: d.rank, Pos: graph.Pos{File: d.file.Name, Offset: int(r.offset)}}
		if n.Name, op.Key = j.label(l); r.stack != 0 {
			n.Source = d.stacks[r.stack].source
		}
		if !j.skipShapes {
			n.DType, n.Shape = op.DType, op.Shape
		}
		id := j.AddOp(n, op)
		if previous != graph.None {
			j.AddEdge(previous, id, graph.Recorded)
		}
		if launch == graph.None {
			launch = id
		}
		if r.stack != 0 && index == 0 && !op.Kind.PointToPoint() {
			swaps.see(sighting{d, r, id})
		}
		if !r.finished {
			j.waiting.see(sighting{d, r, id})
		} else if i == len(d.records)-1 && c.failsUnseen() {
			j.stopped.see(sighting{d, r, id})
		}
	}
}
