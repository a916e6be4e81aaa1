package hlo

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
)

// maxMembers bounds the sum of the sizes of a module's distinct groups and of
// its lists of pairs.
const maxMembers = 1 << 23

// An idMode says what the ids of a collective count.
type idMode uint8

const (
	replicaIDs    idMode = iota // replicas, within each partition
	partitionIDs                // partitions, within each replica
	wholeReplicas               // replicas, each with all its partitions
	deviceIDs                   // replica*partitions + partition
)

type devices struct {
	replicas, partitions int
	unstated             bool // the header gives neither count
	guessed              bool // the module does not show that it has several
	members              int  // spent of maxMembers
	sides                map[side]bool
}

// A side is the sends, or the recvs, between some pairs.
type side struct {
	pairs [sha256.Size]byte
	kind  graph.Kind
}

func (d *devices) size() int { return d.replicas * d.partitions }

// deviceGroups are the communicators on which one collective runs.
type deviceGroups struct {
	parts  [][]int
	digest [sha256.Size]byte // equal for equal parts, however they were spelled
}

// resolve counts the module's devices, and puts each collective on them.
func (m *module) resolve() error {
	var all []*instruction
	parsed, needs := map[string]*idLists{}, map[idMode]int{}
	for _, c := range m.computations {
		for _, i := range c.launches {
			in := &c.body[i]
			if in.comm == nil {
				continue
			}
			text := idText(in)
			if parsed[text] == nil {
				ids, err := parseIDs(text)
				err = cmp.Or(err, m.spend(ids.size))
				if err != nil {
					return m.file.ErrorAt(int(in.start), "the devices of %s: %w", in.name, err)
				}
				parsed[text] = ids
			}
			in.comm.ids, in.comm.mode = parsed[text], modeOf(in)
			all, needs[in.comm.mode] = append(all, in), max(needs[in.comm.mode], in.comm.ids.count, 1)
		}
	}
	if err := m.countDevices(needs); err != nil {
		return fmt.Errorf("%s: module %s: %w", m.file.Name, m.name, err)
	}
	placed := map[placement]*deviceGroups{}
	m.sides = map[side]bool{}
	for _, in := range all {
		m.sides[side{in.comm.ids.digest, in.comm.kind}] = true
		if err := m.place(in.comm, placed); err != nil {
			return m.file.ErrorAt(int(in.start), "the devices of %s: %w", in.name, err)
		}
	}
	return nil
}

func (d *devices) spend(members int) error {
	d.members += members
	if d.members > maxMembers {
		return fmt.Errorf("the module's groups and pairs list more than the limit of %d devices in all", maxMembers)
	}
	return nil
}

func idText(in *instruction) string {
	switch {
	case in.comm.kind == graph.Permute:
		return in.attr("source_target_pairs")
	case in.comm.kind.PointToPoint():
		return in.frontend("_xla_send_recv_source_target_pairs")
	}
	if ids := in.attr("device_ids"); ids != "" { // the rest of a mesh, after its comma
		return in.attr("replica_groups") + ", device_ids=" + ids
	}
	return in.attr("replica_groups")
}

func modeOf(in *instruction) idMode {
	switch kind := in.comm.kind; {
	case in.attr("use_global_device_ids") == "true" || in.action() == "custom-call":
		return deviceIDs
	case in.attr("channel_id") == "":
		return replicaIDs
	case kind == graph.AllReduce || kind == graph.AllGather || kind == graph.ReduceScatter:
		return wholeReplicas
	}
	return partitionIDs
}

// countDevices takes the header's counts, and infers those that it leaves out.
func (m *module) countDevices(needs map[idMode]int) error {
	var stated [2]int
	for i, key := range []string{"replica_count", "num_partitions"} {
		if s := (scanner{src: attribute(m.header, key)}); s.src != "" {
			stated[i] = s.number(maxDevices)
			if s.err != nil {
				return fmt.Errorf("%s: %w", key, s.err)
			}
		}
	}
	m.replicas = cmp.Or(stated[0], max(needs[replicaIDs], needs[wholeReplicas], 1))
	m.partitions = cmp.Or(stated[1], max(needs[partitionIDs], (needs[deviceIDs]+m.replicas-1)/m.replicas, 1))
	if stated[0] == 0 {
		m.replicas = max(m.replicas, (needs[deviceIDs]+m.partitions-1)/m.partitions)
	}
	if m.replicas > maxDevices/m.partitions {
		return fmt.Errorf("it has more than the limit of %d devices", maxDevices)
	}
	// One device could never race, so a module that is silent gets two.
	m.unstated = stated == [2]int{}
	m.guessed = m.unstated && m.size() == 1 && len(needs) > 0
	if m.guessed {
		if needs[partitionIDs]+needs[deviceIDs]+needs[wholeReplicas] > 0 {
			m.partitions = 2
		}
		if needs[replicaIDs] > 0 || m.partitions == 1 {
			m.replicas = 2
		}
	}
	return nil
}

type placement struct {
	ids  *idLists // nil for everyone
	mode idMode
}

// place turns a collective's ids into devices.
func (d *devices) place(c *collective, placed map[placement]*deviceGroups) error {
	limit := [...]int{
		replicaIDs: d.replicas, partitionIDs: d.partitions, wholeReplicas: d.replicas, deviceIDs: d.size(),
	}[c.mode]
	if c.ids.count > limit {
		return fmt.Errorf("id %d is out of range for replica_count=%d and num_partitions=%d",
			c.ids.count-1, d.replicas, d.partitions)
	}
	at := placement{c.ids, c.mode}
	paired := c.kind == graph.Permute || c.kind.PointToPoint()
	if c.ids.size > limit && !paired || c.ids.size > 2*limit {
		return errors.New("an id is listed twice")
	}
	if paired {
		at.ids = nil
		for _, pair := range d.toDevices(c.ids.lists, c.mode) {
			if len(pair) != 2 {
				return errors.New("each pair needs one source and one target")
			}
			c.pairs = append(c.pairs, [2]int(pair))
		}
		slices.SortFunc(c.pairs, func(a, b [2]int) int { return slices.Compare(a[:], b[:]) })
		if err := d.spend(len(c.pairs)); err != nil {
			return err
		}
	}
	c.groups = placed[at]
	if c.groups != nil {
		return nil
	}
	lists := [][]int{upTo(limit)}
	if at.ids != nil && at.ids.lists != nil {
		lists = at.ids.lists
	}
	parts := d.toDevices(lists, c.mode)
	slices.SortFunc(parts, slices.Compare)
	c.groups = &deviceGroups{parts, digest(parts)}
	placed[at] = c.groups
	return d.spend(d.size())
}

// toDevices returns the lists of devices that lists of ids stand for.
func (d *devices) toDevices(lists [][]int, mode idMode) (parts [][]int) {
	add := func(list []int, scale, offset, run int) {
		part := make([]int, 0, len(list)*run)
		for _, id := range list {
			for i := range run {
				part = append(part, id*scale+offset+i)
			}
		}
		parts = append(parts, part)
	}
	for _, list := range lists {
		switch mode {
		case replicaIDs:
			for p := range d.partitions {
				add(list, d.partitions, p, 1)
			}
		case partitionIDs:
			for r := range d.replicas {
				add(list, 1, r*d.partitions, 1)
			}
		case wholeReplicas:
			add(list, d.partitions, 0, d.partitions)
		case deviceIDs:
			add(list, 1, 0, 1)
		}
	}
	return parts
}

func digest(lists [][]int) [sha256.Size]byte {
	var b []byte
	for _, list := range lists {
		for _, id := range list {
			b = binary.AppendUvarint(b, uint64(id+1))
		}
		b = append(b, 0)
	}
	return sha256.Sum256(b)
}
