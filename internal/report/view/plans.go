package view

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lockstep-sched/lockstep/internal/text"
	"github.com/lockstep-sched/lockstep/schedule"
)

// planData is a rewrite with one policy.
type planData struct {
	Policy  string  `json:"policy"`
	Summary string  `json:"summary"`
	Verdict string  `json:"verdict"` // of its result
	Command string  `json:"command"`
	Added   []int32 `json:"added"` // from, to, from, to...
	Wave    []int32 `json:"wave"`  // of each node afterwards; nil if it adds nothing
}

// timelineData is a prediction, in microseconds.
type timelineData struct {
	Name    string       `json:"name"`
	Plan    int          `json:"plan"`
	Time    float64      `json:"time"`
	Bound   float64      `json:"bound"`
	Exposed float64      `json:"exposed"`
	Spans   [][6]float64 `json:"spans"` // node, rank, lane, start, end, and 1 if critical
}

// addPlans adds the rewrite with the chosen policy and, if the two differ in their
// predictions, the one that shows what the choice is worth.
func (d *pageData) addPlans(p Page) error {
	opts := p.Options
	policies := []schedule.Policy{opts.PolicyFor(d.g), schedule.Overlap}
	if policies[0] == schedule.Overlap {
		policies[1] = schedule.Wave
	}
	for n, policy := range policies {
		opts.Policy = policy
		plan, err := schedule.Serialize(d.g, opts)
		if refusal := new(schedule.Refusal); errors.As(err, &refusal) {
			if n == 0 {
				d.NoTimes = "a job that cannot be ordered has no step time"
			}
			return nil
		} else if err != nil {
			return err
		}
		if differs := d.addTimelines(opts); n == 0 || differs {
			if err := d.addPlan(plan, opts, p.Command); err != nil {
				return err
			}
		}
		if d.NoTimes != "" || len(plan.Patch) == 0 && d.g.Traits().Prefix {
			return nil
		}
	}
	return nil
}

func (d *pageData) addPlan(plan *schedule.Plan, opts schedule.Options, command string) error {
	d.Plans = append(d.Plans, planData{
		Policy: string(opts.Policy), Summary: fmt.Sprintf("a rewrite with policy %s %v", opts.Policy, plan),
		Verdict: string(schedule.Unknown),
	})
	data := &d.Plans[len(d.Plans)-1]
	d.Assumptions = append(d.Assumptions, plan.Warnings...)
	if plan.Proved || plan.Condition != "" {
		data.Verdict = string(schedule.Safe)
	}
	if len(plan.Patch) == 0 {
		return nil
	}
	if command != "" && !d.g.Traits().Prefix {
		data.Command = command + " --policy " + data.Policy
	}
	for _, e := range plan.Patch {
		if from, to := d.drawn(e.From), d.drawn(e.To); from >= 0 && to >= 0 {
			data.Added = append(data.Added, from, to)
		}
	}
	if hidden := len(plan.Patch) - len(data.Added)/2; hidden > 0 {
		data.Summary = fmt.Sprintf("%s. Not drawn: %s at the entry or return of a scope",
			strings.TrimSuffix(data.Summary, "."), text.Count(hidden, "edge"))
	}
	patched, err := d.g.Apply(plan.Patch)
	if err != nil {
		return err
	}
	waves, err := schedule.Waves(patched, opts)
	data.Wave = slices.Clone(d.Wave)
	for wave, ids := range waves {
		for _, id := range ids {
			if i := d.index[id]; i >= 0 {
				data.Wave[i] = int32(wave)
			}
		}
	}
	return err
}

// addTimelines predicts each step for the next plan, unless the first plan's takes as long.
// It reports whether it added any.
func (d *pageData) addTimelines(opts schedule.Options) (added bool) {
	steps, err := schedule.Simulate(d.g, opts)
	if err != nil {
		d.NoTimes = err.Error()
		return false
	}
	for i, p := range steps {
		t := timelineData{
			Name: string(opts.Policy), Plan: len(d.Plans),
			Time: micros(p.Time), Bound: micros(p.Bound), Exposed: micros(p.Exposed),
		}
		if t.Plan > 0 && t.Time == d.Timelines[i].Time {
			continue
		}
		if len(steps) > 1 {
			t.Name += ", step " + p.Step
		}
		for _, s := range p.Spans {
			rank := rankOf(d.g, s.Node)
			if d.folded[rank] {
				continue
			}
			span := [6]float64{float64(d.drawn(s.Node)), float64(rank), float64(s.Lane), micros(s.Start), micros(s.End)}
			if s.Critical {
				span[5] = 1
			}
			t.Spans, d.CostsAssumed = append(t.Spans, span), d.CostsAssumed || !s.Given
		}
		d.Timelines, added = append(d.Timelines, t), true
		if t.Plan == 0 {
			d.Assumptions = append(d.Assumptions, p.Assumptions...)
		}
	}
	return added
}

func micros(d time.Duration) float64 { return float64(d) / 1e3 }
