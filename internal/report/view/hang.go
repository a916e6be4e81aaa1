package view

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/text"
	"github.com/lockstep-sched/lockstep/schedule"
)

// A waitBox is some ranks in the picture of who waits for whom.
type waitBox struct {
	Ranks  string `json:"ranks"`
	Count  int    `json:"count"`
	Reason string `json:"reason"` // why they are suspects, if they are
	Call   string `json:"call"`   // in which they wait, if they do
	Group  string `json:"group"`
	Node   int32  `json:"node"`  // of that call, or -1
	Depth  int    `json:"depth"` // how many waits lie between them and a root cause
	For    []int  `json:"for"`   // the boxes that they wait for

	ranks  []int
	groups map[string]bool
}

// The picture has a row for each distance from a root cause. Past these limits,
// ranks share a box whatever they wait in.
const maxWaitRows, maxWaitsInRow = 12, 5

// addWaits draws who waits for whom. Ranks share a box if they are as far from a root cause, and wait
// in the same call of groups with one description.
func (d *pageData) addWaits(reasons map[int]string) {
	var waits []finding.Waiters
	for _, n := range d.g.Notes() {
		waits = append(waits, finding.WhoWaits(finding.FromNote(n))...)
	}
	if waits == nil {
		return
	}
	type kind struct {
		depth                     int
		reason, call, description string
	}
	boxOf, kinds, waiting := map[int]int{}, map[kind]int{}, map[int]bool{}
	var inRow [maxWaitRows + 1]int
	place := func(rank int, k kind) *waitBox {
		if _, ok := kinds[k]; !ok {
			kinds[k] = len(d.Waits)
			inRow[k.depth]++
			d.Waits = append(d.Waits, waitBox{Reason: k.reason, Node: -1, Depth: k.depth, groups: map[string]bool{}})
		}
		boxOf[rank] = kinds[k]
		box := &d.Waits[kinds[k]]
		box.ranks = append(box.ranks, rank)
		return box
	}
	for _, rank := range finding.RanksIn(waits) {
		waiting[rank] = true
	}
	for _, s := range d.suspects {
		if !waiting[s.Rank] {
			place(s.Rank, kind{reason: s.Reason})
		}
	}
	for _, w := range waits {
		k := kind{call: w.Op.Name, description: cmp.Or(w.Description, w.Group)}
		for _, rank := range w.For {
			if _, placed := boxOf[rank]; !placed && !waiting[rank] {
				place(rank, kind{})
			}
			// The first ranks of a cycle wait for some that come later.
			if box, placed := boxOf[rank]; placed {
				k.depth = max(k.depth, d.Waits[box].Depth+1)
			}
		}
		k.depth, k.reason = min(k.depth, maxWaitRows), reasons[w.Ranks[0]]
		if _, ok := kinds[k]; k.depth == maxWaitRows || !ok && inRow[k.depth] >= maxWaitsInRow {
			k.call, k.description = "various calls", "various"
		}
		for _, rank := range w.Ranks {
			k.reason = reasons[rank]
			box := place(rank, k)
			box.Call, box.groups[w.Group] = k.call, true
			if box.Group = w.Group; len(box.groups) > 1 {
				box.Group = fmt.Sprintf("%s (%s)", k.description, text.Count(len(box.groups), "group"))
			}
			if box.Node < 0 && w.Op.ID != graph.None {
				box.Node = d.drawn(w.Op.ID)
			}
		}
	}
	d.linkWaits(waits, boxOf)
}

func (d *pageData) linkWaits(waits []finding.Waiters, boxOf map[int]int) {
	boxesOf := func(ranks []int) (boxes []int) {
		for _, rank := range ranks {
			boxes = append(boxes, boxOf[rank])
		}
		return sortedSet(boxes)
	}
	for _, w := range waits {
		awaited := boxesOf(w.For)
		for _, box := range boxesOf(w.Ranks) {
			d.Waits[box].For = append(d.Waits[box].For, awaited...)
		}
	}
	for i := range d.Waits {
		box := &d.Waits[i]
		box.ranks, box.For = sortedSet(box.ranks), sortedSet(box.For)
		box.Ranks, box.Count = text.Ranks(box.ranks), len(box.ranks)
	}
}

func sortedSet(list []int) []int { return slices.Compact(slices.Sorted(slices.Values(list))) }

// A missingMember is a call that some ranks should have made.
type missingMember struct {
	call  graph.NodeID // that of a member which made it
	ranks []int
}

// missingMembers lists those that the findings name.
func missingMembers(g *graph.Graph, findings []schedule.Finding) (list []missingMember) {
	for _, f := range findings {
		if absent, ok := f.Evidence["absent"].([]int); ok && !f.Secondary && len(f.Nodes) > 0 && !g.Traits().SPMD {
			list = append(list, missingMember{f.Nodes[0].ID, absent})
		}
	}
	for _, n := range g.Notes() {
		for call, ranks := range finding.Lacking(finding.FromNote(n)) {
			list = append(list, missingMember{call.ID, ranks})
		}
	}
	return slices.DeleteFunc(list, func(m missingMember) bool { return m.call == graph.None })
}

// addMissing draws each missing member in its place: beside the others, and after all else on its rank
// if that is a recorded run.
func (d *pageData) addMissing(list []missingMember) {
	ends := map[int]int32{}
	for node, rank := range d.Rank {
		ends[rank] = max(ends[rank], d.Wave[node]+1)
	}
	for _, m := range list {
		like := d.drawn(m.call)
		for _, rank := range m.ranks {
			if like < 0 || d.folded[rank] {
				continue
			}
			wave, name := d.Wave[like], d.Name[like]
			if d.g.Traits().Prefix {
				wave = max(wave, ends[rank])
			}
			if kind := d.g.Op(m.call).Kind; kind.PointToPoint() {
				name = (graph.Send + graph.Recv - kind).String() // the other end
			}
			none := d.intern("")
			d.Missing = append(d.Missing, int32(len(d.Name)))
			d.appendNode(nodeData{
				name: name, typ: none, value: d.Value[like], file: none, source: none,
				rank: rank, cost: -1, instance: d.Instance[like], wave: wave,
			})
		}
	}
}
