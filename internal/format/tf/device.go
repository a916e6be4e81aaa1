package tf

import (
	"cmp"
	"slices"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// A device is a device's name, in parts. A part that it leaves open is empty.
type device [5]string

const (
	jobPart = iota
	replicaPart
	taskPart
	typePart
	indexPart
)

func parseDevice(name string) (d device) {
	for part := range strings.SplitSeq(name, "/") {
		switch key, value, _ := strings.Cut(part, ":"); key {
		case "":
		case "job":
			d[jobPart] = value
		case "replica":
			d[replicaPart] = value
		case "task":
			d[taskPart] = value
		case "device":
			key, value, _ = strings.Cut(value, ":")
			fallthrough
		default: // as in "/gpu:0"
			d[typePart], d[indexPart] = strings.ToUpper(key), value
		}
	}
	for i := range d {
		if d[i] == "*" {
			d[i] = ""
		}
	}
	return d
}

func (d device) String() string {
	var s string
	for i, prefix := range [...]string{"/job:", "/replica:", "/task:", "/device:", ":"} {
		if d[i] != "" {
			s += prefix + d[i]
		}
	}
	return cmp.Or(s, "no device")
}

// within fills the open parts from the device of a caller.
func (d device) within(caller device) device {
	if d[typePart] != "" && d[typePart] != caller[typePart] {
		caller[indexPart] = ""
	}
	for i := range d {
		d[i] = cmp.Or(d[i], caller[i])
	}
	return d
}

// mayBe reports whether two names can stand for one device.
func (d device) mayBe(other device) bool {
	for i := range d {
		if d[i] != other[i] && d[i] != "" && other[i] != "" {
			return false
		}
	}
	return true
}

func (d device) openParts() (n int) {
	for _, part := range d {
		if part == "" {
			n++
		}
	}
	return n
}

func compareDevices(a, b device) int { return slices.CompareFunc(a[:], b[:], text.Compare) }

// A deviceIndex lists some devices by each part of their names, so that a name is compared with few.
type deviceIndex map[namePart][]int

type namePart struct {
	part  int
	value string
}

func (x deviceIndex) add(i int, d device) {
	for part, value := range d {
		x[namePart{part, value}] = append(x[namePart{part, value}], i)
	}
}

// matches returns the devices that a name may stand for, in no order.
func (x deviceIndex) matches(devices []device, d device) (found []int) {
	var equal, open []int
	narrowed := false
	for part, value := range d {
		e, o := x[namePart{part, value}], x[namePart{part, ""}]
		if value != "" && (!narrowed || len(e)+len(o) < len(equal)+len(open)) {
			equal, open, narrowed = e, o, true
		}
	}
	for i := 0; !narrowed && i < len(devices); i++ {
		found = append(found, i)
	}
	for _, i := range slices.Concat(equal, open) {
		if d.mayBe(devices[i]) {
			found = append(found, i)
		}
	}
	return found
}

// A deviceRanks gives a rank to each device of a file that communicates.
type deviceRanks struct {
	devices    []device // in the order of their ranks
	byPart     deviceIndex
	firstRank  int
	placements map[device]placement
}

// A placement is the ranks that a device's name may stand for: the first of them, and how
// many. In a file with GPU:0 and GPU:1, "/device:GPU:1" has one and "/device:GPU:*" two.
type placement struct{ rank, candidates int }

func (p *deviceRanks) placement(d device) placement {
	s, ok := p.placements[d]
	if !ok {
		s.rank = graph.NoRank
		if len(p.devices) == 1 {
			s = placement{p.firstRank, 1}
		} else if all := p.byPart.matches(p.devices, d); len(all) > 0 {
			s = placement{p.firstRank + slices.Min(all), len(all)}
		}
		p.placements[d] = s
	}
	return s
}

// oneWorker reports whether the devices look like one worker's among several:
// they name their task, or are a CPU and its GPU rather than replicas.
func (p *deviceRanks) oneWorker() bool {
	first, types := p.devices[0], map[string]bool{}
	for _, d := range p.devices {
		if d[jobPart] != first[jobPart] || d[taskPart] != first[taskPart] {
			return false
		}
		types[d[typePart]] = true
	}
	return first[taskPart] != "" && first[jobPart] != "localhost" || len(types) == len(p.devices)
}

func (r *reader) assignRanks() {
	named := len(r.files) > 1 // the files' names give the ranks
	for i, f := range r.files {
		f.findDevices()
		named = named && len(f.devices) == 1 && (i == 0 || f.Rank > r.files[i-1].Rank)
	}
	for _, f := range r.files {
		f.firstRank = len(r.ranks)
		if named {
			f.firstRank = f.Rank
		}
		for i := range f.devices {
			r.ranks = append(r.ranks, f.firstRank+i)
		}
	}
}

func (f *file) findDevices() {
	s := deviceSearch{visited: map[placedBody]bool{}, found: map[device]bool{}}
	// A rank of Horovod is a process, whichever of its devices an op is on.
	onDevices := func(t *opType) bool { return t.role == collectiveRole && t.family != horovodFamily }
	if slices.ContainsFunc(f.symbols.ops, onDevices) {
		for _, m := range f.modules {
			for _, b := range m.entries() {
				s.visit(b, device{})
			}
		}
	}
	var names []device
	for d := range s.found {
		names = append(names, d)
	}
	// The fullest names found the ranks, and the others join them.
	slices.SortFunc(names, func(a, b device) int { return cmp.Or(a.openParts()-b.openParts(), compareDevices(a, b)) })
	index := deviceIndex{}
	for _, d := range names {
		if all := index.matches(f.devices, d); len(all) == 0 {
			index.add(len(f.devices), d)
			f.devices = append(f.devices, d)
		} else if len(all) == 1 {
			f.devices[all[0]] = f.devices[all[0]].within(d)
		}
	}
	if f.devices == nil {
		f.devices = []device{{}}
	}
	slices.SortFunc(f.devices, compareDevices)
	f.byPart, f.placements = deviceIndex{}, map[device]placement{}
	for i, d := range f.devices {
		f.byPart.add(i, d)
	}
}

type placedBody struct {
	body   *body
	caller device
}

type deviceSearch struct {
	visited map[placedBody]bool
	found   map[device]bool
}

func (s *deviceSearch) visit(b *body, caller device) {
	if !b.communicates || s.visited[placedBody{b, caller}] {
		return
	}
	s.visited[placedBody{b, caller}] = true
	seen := make([]bool, len(b.file.symbols.devices))
	add := func(v int32) {
		if id := b.nodes[v].device; !seen[id] {
			seen[id], s.found[b.device(v).within(caller)] = true, true
		}
	}
	for _, v := range b.ops {
		add(v)
		for _, peer := range b.ncclPeers(v) {
			if b.device(peer) != (device{}) {
				add(peer)
			}
		}
	}
	for v, c := range b.calls {
		for _, callee := range c.callees {
			if c.role != computeRole {
				s.visit(callee, b.device(v).within(caller))
			}
		}
	}
}

func (b *body) device(v int32) device { return b.file.symbols.devices[b.nodes[v].device] }
