package live_test

import (
	"bytes"
	"compress/zlib"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"strings"
	"testing"
	"time"

	"github.com/lockstep-sched/lockstep/internal/format/record"
	"github.com/lockstep-sched/lockstep/internal/format/record/recordtest"
	"github.com/lockstep-sched/lockstep/internal/model/live"
)

const (
	preamble = `HloModule step, is_scheduled=true, num_partitions=2
		sum { a = f32[] parameter(0) b = f32[] parameter(1) ROOT r = f32[] add(a, b) }`
	everyone = `channel_id=1, replica_groups={{0,1}}, use_global_device_ids=true, to_apply=sum`

	packs = preamble + `
		ENTRY e { x = f32[4] parameter(0), metadata={op_name="loss"}
			y = f32[4] parameter(1), metadata={op_name="count"}
			both = f32[8] concatenate(x, y), dimensions={0}
			ROOT total = f32[8] all-reduce(both), ` + everyone + `, metadata={source_file="model.py" source_line=7} }`

	branches = preamble + `
		yes { v = f32[4] parameter(0) ROOT total = f32[4] all-reduce(v), ` + everyone + ` }
		no { ROOT v = f32[4] parameter(0) }
		ENTRY e { x = f32[4] parameter(0), sharding={devices=[2]<=[2]}
			flag = pred[] parameter(1), sharding={replicated}, metadata={op_name="evaluate"}
			seed = u32[] parameter(2), sharding={replicated}
			ROOT c = f32[4] conditional(flag, x, x), true_computation=yes, false_computation=no }`
)

var idle = stand{Threads: []live.Thread{{Waits: []uint32{0}, Idle: true}}}

func edit(text string, pairs ...string) string { return strings.NewReplacer(pairs...).Replace(text) }

// execution adds a module to the records, and returns a call that runs it.
func execution(p *process, text string, values map[int]string) call {
	var packed bytes.Buffer
	w := zlib.NewWriter(&packed)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	digest := sha256.Sum256([]byte(text))
	numbers := make([]uint32, 4)
	_, _ = binary.Decode(digest[:], binary.LittleEndian, numbers)
	fields := record.ModuleFields{
		Name: "step", Owners: []int{0, 1}, Chooses: strings.Contains(text, "conditional"), HLO: packed.Bytes(),
	}
	p.Data = record.Append(p.Data, record.Module, fields, numbers...)
	return call{OpFields: op{Module: hex.EncodeToString(digest[:16]), Values: values}}
}

func TestModulesThatMeet(t *testing.T) {
	kernel := edit(packs, "concatenate(x, y), dimensions={0}", `custom-call(x, y), custom_call_target="gemm"`)
	longer := edit(packs, "[4]", "[5]", "[8]", "[10]")
	swapped := edit(packs, `"loss"`, `"count"`, `"count"`, `"loss"`)
	for name, c := range map[string]struct {
		other, code, says string
		hangs             bool
	}{
		"equal":            {other: packs},
		"other metadata":   {other: edit(packs, "model.py", "copy/model.py", "total", "sum_1")},
		"other arguments":  {other: edit(packs, `"loss"`, `"a"`, `"count"`, `"b"`)},
		"other reduction":  {other: edit(packs, "add(", "maximum("), code: "modules-differ", says: "all-reduce (max)"},
		"other size":       {other: longer, code: "modules-differ", says: "[10]", hangs: true},
		"other packing":    {other: edit(packs, "(x, y)", "(y, x)"), code: "modules-differ", says: "pack the same"},
		"names swapped":    {other: swapped, code: "modules-differ", says: "pack"},
		"other feed":       {other: edit(packs, "(x, y)", "(x, x)"), code: "modules-differ", says: "model.py:7"},
		"a kernel's place": {other: kernel, code: "feeds-differ"},
		"cut short":        {other: packs[:len(packs)-9], code: "module-unread", says: "step"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRun(t, 2, true)
			for rank, text := range []string{packs, c.other} {
				r.Ranks[rank].Issue(execution(r.Ranks[rank], text, nil))
			}
			// Modules that move the same bytes may only be slow.
			r.pass(6*time.Second, map[int]stand{0: blocked, 1: blocked})
			if hangs := r.ended != nil; hangs != c.hangs {
				t.Errorf("the ranks that were ended are %v", r.ended)
			}
			r.exit().finish().expect(c.code, c.says)
		})
	}
}

func TestValuesThatSteer(t *testing.T) {
	sharded := edit(branches, `sharding={replicated}, metadata`, `sharding={manual}, metadata`)
	for name, c := range map[string]struct {
		text   string
		values [2]map[int]string
		code   string
	}{
		"equal":               {branches, [2]map[int]string{{1: "a", 2: "a"}, {1: "a", 2: "a"}}, ""},
		"only a seed differs": {branches, [2]map[int]string{{1: "a", 2: "a"}, {1: "a", 2: "b"}}, ""},
		"the flag differs":    {branches, [2]map[int]string{{1: "a", 2: "a"}, {1: "b", 2: "b"}}, "host-values-differ"},
		"the flag is unread":  {branches, [2]map[int]string{{1: "a"}, {1: ""}}, ""},
		"shards are equal":    {sharded, [2]map[int]string{{1: "a"}, {1: "a"}}, ""},
		"shards differ":       {sharded, [2]map[int]string{{1: "a"}, {1: "b"}}, "predicate-varies"},
		"shards are unread":   {sharded, [2]map[int]string{{1: ""}, {1: ""}}, "predicate-varies"},
		"shards are not kept": {sharded, [2]map[int]string{}, "predicate-varies"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRun(t, 2, true)
			for rank, p := range r.Ranks {
				p.Run(execution(p, c.text, c.values[rank]))
			}
			r.exit().finish().expect(c.code)
		})
	}
}

func TestRanksThatMayHavePartedInsideAModuleAreOnlyEndedIfIdle(t *testing.T) {
	r := newRun(t, 2, true)
	for rank, p := range r.Ranks {
		p.Issue(execution(p, branches, map[int]string{1: []string{"a", "b"}[rank]}))
	}
	r.pass(time.Minute, map[int]stand{0: idle, 1: blocked})
	r.expect("host-values-differ", "evaluate").expectRanks("ended", r.ended)
	r.pass(time.Second, map[int]stand{0: idle, 1: idle})
	r.expectRanks("ended", r.ended, 0, 1)
}

func TestIdleRanksInModulesThatAgreeMayOnlyHaveASlowNetwork(t *testing.T) {
	r := newRun(t, 2, true)
	for _, p := range r.Ranks {
		p.Issue(execution(p, branches, map[int]string{1: "a"}))
	}
	r.pass(time.Minute, map[int]stand{0: idle, 1: idle})
	r.exit().finish().expect("").expectRanks("ended", r.ended)
}

func TestAnIdleRankThatWaitsForALateOneElsewhereHasNotStalled(t *testing.T) {
	r := newRun(t, 3, true)
	for _, p := range r.Ranks[:2] {
		c := execution(p, branches, map[int]string{1: ""})
		c.Group = p.Group("pair", 0, 1)
		p.Run(c)
	}
	r.Ranks[0].Issue(call{Group: 1})
	r.Ranks[1].Issue(call{Group: r.Ranks[1].Group("other pair", 1, 2)})
	r.pass(time.Minute, map[int]stand{0: idle, 1: idle, 2: busy})
	r.expect("", "rank 2 is late").expectRanks("ended", r.ended)
}

func TestRanksThatWaitAtTheirEndAreEndedWithThoseThatAreStuck(t *testing.T) {
	r := newRun(t, 0, true)
	r.Together = true
	r.Restart(2, true)
	r.Ranks[0].Issue(execution(r.Ranks[0], packs, nil))
	r.Ranks[1].Add(record.Leave, live.End{Time: r.Now})
	r.pass(6*time.Second, map[int]stand{0: blocked})
	r.expect("call-never-issued").expectRanks("ended", r.ended, 0, 1)
}

func TestRanksThatWaitAtTheirEndForOneThatWasKilledAreEnded(t *testing.T) {
	for name, c := range map[string]struct {
		left  []int
		ended []int
	}{
		"the others wait for it":       {[]int{0, 1}, []int{0, 1}},
		"one of them is still at work": {[]int{0}, nil},
		"all had parted before":        {[]int{0, 1, 2}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRun(t, 0, true)
			r.Together = true
			r.Restart(3, true)
			for _, rank := range c.left {
				r.Ranks[rank].Add(record.Leave, live.End{Time: r.Now})
			}
			r.Ranks[2].Add(record.Exit, live.End{Code: 1, Time: r.Now})
			r.Ranks[2].Vanish()
			r.pass(3*time.Second, nil)
			r.expectRanks("ended early", r.ended)
			r.pass(3*time.Second, nil)
			r.expectRanks("ended", r.ended, c.ended...)
		})
	}
}

func TestEachSegmentHoldsItsModules(t *testing.T) {
	p := recordtest.NewJob(1, true).Ranks[0]
	c := execution(p, packs, nil)
	p.NextSegment()
	p.Run(c)
	_, _, err := record.NewReader(live.New(live.Options{})).Decoder("").Decode(p.Data, record.Forever)
	if err == nil || !strings.Contains(err.Error(), "has not come") {
		t.Errorf("a call of a module that its segment lacks gave %v", err)
	}
}
