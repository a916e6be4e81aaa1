package schedule_test

import (
	"flag"
	"maps"
	"os"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/lockstep-sched/lockstep/schedule"
)

// TestMain seeds the properties. -rapid.seed and -rapid.checks still apply.
func TestMain(m *testing.M) {
	flags := map[string]string{"rapid.seed": "1", "rapid.checks": "50", "rapid.nofailfile": "true"}
	for name, value := range flags {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

// A family is a kind of sample.
type family struct {
	features
	// draws is how many samples each of rapid's checks draws. Those with blocks take longer.
	draws int
	// shows lists what must come up, besides a safe job and a rewrite, for the samples not to be too tame.
	shows []string
}

var (
	conds  = []string{"cond"}
	calls  = []string{"call", "cond"}
	loops  = []string{"loop", "cond", "cond", "call"}
	blocks = []string{"cond", "call", "loop"}

	racy   = []string{"racy"}
	faulty = []string{"racy", "deadlock"}
	varied = []string{"racy", "deadlock", "mismatch", "harmless by argument", "harmless by search"}
)

var families = map[string]family{
	"collectives":   {features{}, 6, varied[:3]},
	"transfers":     {features{transfers: true}, 6, varied},
	"async":         {features{transfers: true, async: true}, 6, varied},
	"several waits": {features{transfers: true, waits: true}, 6, varied},
	"cross-rank":    {features{transfers: true, async: true, crossRank: true}, 6, faulty},
	"wide":          {features{transfers: true, wide: true}, 6, append(varied, "harmless by argument, with batches")},
	"wide async":    {features{transfers: true, async: true, wide: true}, 6, varied},
	"weak edges":    {features{transfers: true, async: true, crossRank: true, weak: true}, 6, varied},
	"traces":        {features{transfers: true, trace: true}, 6, []string{"deadlock", "mismatch"}},
	"steps":         {features{transfers: true, async: true, steps: true}, 6, append(varied, "gaps kept")},

	"branches":         {features{transfers: true, blocks: conds}, 6, faulty},
	"async branches":   {features{async: true, blocks: conds}, 3, faulty},
	"calls":            {features{transfers: true, async: true, blocks: calls}, 3, faulty},
	"steps with calls": {features{steps: true, blocks: calls}, 2, faulty},
	"loops":            {features{transfers: true, blocks: loops}, 1, racy},
	"async loops":      {features{async: true, blocks: loops}, 1, racy},
	"weak in blocks":   {features{weak: true, blocks: blocks}, 1, racy},

	"spmd":           {features{async: true, spmd: true}, 6, racy},
	"spmd transfers": {features{transfers: true, async: true, spmd: true}, 6, faulty},
	"spmd blocks":    {features{async: true, spmd: true, blocks: blocks}, 3, racy},
	"shifting loops": {features{spmd: true, shifts: true, blocks: loops[:2]}, 1, []string{"racy", "unknown"}},
}

// each calls do for samples of the family, and returns how many there were.
func (f family) each(t *testing.T, do func(*rapid.T, source)) (count int) {
	rapid.Check(t, func(t *rapid.T) {
		for range f.draws {
			count++
			do(t, samples(f.features).Draw(t, "job"))
		}
	})
	return count
}

var policies = []schedule.Policy{schedule.Wave, schedule.Key, schedule.Overlap}

func TestAgainstOracle(t *testing.T) {
	for _, name := range slices.Sorted(maps.Keys(families)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			seen := map[string]int{}
			count := families[name].each(t, func(t *rapid.T, s source) {
				if err := product.check(s, rapid.SampledFrom(policies).Draw(t, "policy"), seen); err != nil {
					t.Fatal(err)
				}
			})
			t.Logf("%d samples: %v", count, seen)
			for _, what := range slices.Concat(families[name].shows, []string{"safe", "rewritten"}) {
				if seen[what] == 0 {
					t.Errorf("the samples are too tame: none is %q", what)
				}
			}
			if seen["too large"] > 1+count/100 || seen["refused"] > count/5 {
				t.Errorf("too many samples prove nothing: %v", seen)
			}
		})
	}
}

func TestChainedInputsMakeNoCycle(t *testing.T) {
	for _, name := range []string{"transfers", "async", "steps", "calls"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			families[name].each(t, checkChains)
		})
	}
}

func checkChains(t *rapid.T, s source) {
	l := s.layOut()
	g, err := l.graph()
	if err != nil {
		t.Fatal(err)
	}
	opts := schedule.Options{Model: schedule.Model(s.model)}
	plain, err := schedule.Serialize(g, opts)
	if err != nil || !plain.Proved || len(plain.Patch) == 0 {
		return
	}
	for _, opts.Chain = range []schedule.Chain{schedule.Both, schedule.Inputs} {
		plan, err := schedule.Serialize(g, opts)
		if err != nil {
			t.Fatalf("chaining %s: %v", opts.Chain, err)
		}
		after, err := l.patched(plan.Patch)
		if err != nil {
			t.Fatal(err)
		}
		for _, targets := range s.targets() {
			var verdict string
			if !withinReach(func() { verdict = after.judge(after.fetch(targets, true)).verdict }) {
				return
			}
			if verdict != "safe" && (verdict != "racy" || plan.Proved || opts.Chain == schedule.Both) {
				t.Fatalf("chaining %s by %v gives a job that is %s", opts.Chain, l.names(plan.Patch), verdict)
			}
		}
		patched, err := g.Apply(plan.Patch)
		if err != nil {
			t.Fatal(err)
		}
		again, err := schedule.Serialize(patched, opts)
		if err != nil {
			t.Fatalf("chaining %s a second time: %v", opts.Chain, err)
		}
		if len(again.Patch) > 0 {
			t.Fatalf("chaining %s gives %v, and then %v", opts.Chain, l.names(plan.Patch), l.names(again.Patch))
		}
	}
}
