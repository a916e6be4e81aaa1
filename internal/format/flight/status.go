package flight

import (
	"fmt"
	"iter"
	"maps"
	"math"
	"slices"
	"strconv"

	"github.com/lockstep-sched/lockstep/internal/model/trace"
)

// A dump may hold only the calls that are unfinished, as with onlyActive=True. An idle rank's is
// then empty but for pg_status, which has the last number that it issued and finished in each group.

// decodeStatus reads pg_status. Its keys are each entry's pg_id, which differs between ranks.
func (d *decoder) decodeStatus(status value) {
	for key, counters := range d.members(status) {
		var c trace.Counters
		for name, v := range d.members(counters) {
			d.budget--
			if d.budget < 0 {
				return
			}
			n := v.n
			if v.kind != number { // JSON has them as strings
				n, _ = strconv.ParseInt(d.text(v), 10, 64)
			}
			switch n := int32(max(0, min(n, math.MaxInt32-1))); name {
			case "last_enqueued_collective":
				c.Issued = n
			case "last_completed_collective":
				c.Finished = n
			}
		}
		if id, err := strconv.ParseInt(key, 10, 64); err == nil {
			d.status[id] = c
		}
	}
}

// settleLimits tells a dump that leaves finished calls out from one whose ring buffer has wrapped.
// record_id counts every entry from 0. gloo's entries never say "completed", so it leaves none out.
func (d *decoder) settleLimits(launches []launch) {
	n := len(d.numbers)
	if n == 0 {
		for _, c := range d.status {
			d.Limits.FinishedLeftOut = d.Limits.FinishedLeftOut || c.Issued > 0
		}
		return
	}
	d.someFinished = slices.ContainsFunc(d.Calls, func(c trace.Call) bool { return c.State >= trace.Finished })
	first, last := d.numbers[0].record, d.numbers[n-1].record
	d.Limits.StartLost = first > 0
	if d.someFinished || d.gloo {
		return
	}
	// What is left out after the last entry leaves no gap in the numbers.
	d.Limits.FinishedLeftOut = first > 0 || last-first >= int64(n) || slices.ContainsFunc(launches, d.lacksMarker)
	for _, c := range d.status {
		d.Limits.FinishedLeftOut = d.Limits.FinishedLeftOut || c.Finished > 0
	}
}

// addCounters passes pg_status on, where it can be trusted. A dump may be nil.
func addCounters(dumps []*dump) {
	dumps = slices.DeleteFunc(slices.Clone(dumps), func(d *dump) bool { return d == nil })
	// A dump that holds nothing finished may be of either kind, but a job's dumps are all of one.
	terse := slices.ContainsFunc(dumps, func(d *dump) bool { return d.Limits.FinishedLeftOut && len(d.uses) > 0 })
	seen := map[string]use{}
	for _, d := range dumps {
		d.Limits.FinishedLeftOut = d.Limits.FinishedLeftOut || terse && !d.someFinished
		for _, u := range d.uses {
			all := seen[u.name]
			seen[u.name] = use{last: max(all.last, u.last), miscounts: all.miscounts || u.miscounts}
		}
	}
	for _, d := range dumps {
		if !d.Limits.FinishedLeftOut && !d.Limits.StartLost {
			continue
		}
		for id, name := range d.namesByID() {
			c, known := d.status[id]
			all, used := seen[name]
			// No rank can have finished a collective beyond the last that those who wait have issued.
			if !known || !used || all.miscounts || c.Finished > all.last {
				continue
			}
			i := slices.IndexFunc(d.uses, func(u use) bool { return u.name == name })
			if i < 0 {
				d.AddGroup(trace.Group{Name: name, World: name == world, Counters: &c})
				d.uses = append(d.uses, use{name: name, id: id})
			} else if c.Issued >= d.uses[i].last {
				d.Group(trace.GroupID(i)).Counters = &c
			}
		}
	}
}

// namesByID yields the name of the group with each pg_id, in rising order. Entries give some. For the
// rest, note that a rank gives out ids in the order in which it makes its groups, as the job does names.
func (d *dump) namesByID() iter.Seq2[int64, string] {
	known := map[int64]string{}
	for _, u := range d.uses {
		known[u.id] = u.name
	}
	var numbers []int
	for name := range d.config {
		if n, err := strconv.Atoi(name); err == nil {
			numbers = append(numbers, n)
		}
	}
	slices.Sort(numbers)
	ids := slices.Sorted(maps.Keys(d.status))
	fits := len(numbers) == len(ids) && len(numbers) == len(d.config)
	for i := 0; fits && i < len(ids); i++ {
		name, ok := known[ids[i]]
		fits = !ok || name == strconv.Itoa(numbers[i])
	}
	return func(yield func(int64, string) bool) {
		for i, id := range ids {
			name, ok := known[id]
			if fits {
				name, ok = strconv.Itoa(numbers[i]), true
			}
			if ok && !yield(id, name) {
				return
			}
		}
	}
}

// refuseBlank turns a dump that holds nothing into an error, if another shows that its rank has made calls.
func refuseBlank(dumps []*dump, errs []error) {
	if !slices.ContainsFunc(dumps, func(d *dump) bool { return d != nil && d.metAll }) {
		return
	}
	for i, d := range dumps {
		if d != nil && len(d.uses) == 0 && !d.Limits.FinishedLeftOut {
			const cause = "it has no entry, though its rank took part in collectives; " +
				"was TORCH_NCCL_TRACE_BUFFER_SIZE set on its host?"
			dumps[i], errs[i] = nil, fmt.Errorf("%s: %s", d.File, cause)
		}
	}
}
