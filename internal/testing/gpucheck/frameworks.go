//go:build linux

package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// A framework runs the two jobs of its script in the kit, one healthy and one faulty.
type framework struct {
	*session
	module, python string
}

// facts is what a job prints.
type facts struct {
	Version, Transport string
	StepUS             float64 `json:"step_us"`
	CallUS             float64 `json:"call_us"`
	Result             float64
}

const (
	healthy = "healthy"
	faulty  = "faulty"
)

func pytorch(ctx context.Context, s *session) error {
	f, ok := s.framework("torch")
	if !ok {
		return nil
	}
	plain, err := f.runHealthy(ctx)
	if err != nil {
		return err
	}
	f.verify(ctx, healthy, "dumps", true)
	f.verify(ctx, healthy, "logs", false)
	f.watchHealthy(ctx, plain)
	f.watchFaulty(ctx)

	// Without watch, the job hangs until its own timeout, as most do that people ask about.
	data, err := f.testData(faulty)
	if err != nil {
		return err
	}
	env := append(f.variables(data), "NCCL_DEBUG_SUBSYS=INIT,COLL")
	o, err := s.execute(ctx, env, f.job(faulty, data+"/logs", data+"/dumps/rank_", pick(s, "8", "2"))...)
	if err == nil && o.code == 0 {
		err = fmt.Errorf("the faulty job did not fail (%s)", o.log)
	}
	f.verify(ctx, faulty, "dumps", true)
	f.verify(ctx, faulty, "logs", false)
	return err
}

func jax(ctx context.Context, s *session) error {
	f, ok := s.framework("jax")
	if !ok {
		return nil
	}
	plain, err := f.runHealthy(ctx)
	if err != nil {
		return err
	}
	f.verify(ctx, healthy, "dumps", false) // they show what was compiled, and so cannot prove it safe
	f.watchHealthy(ctx, plain)
	// JAX dumps as it compiles, so the run under watch can leave them.
	f.watchFaulty(ctx, filepath.Join(s.out, "testdata", s.current, faulty, "dumps", "rank_"))
	f.verify(ctx, faulty, "dumps", true)
	return nil
}

func (s *session) framework(module string) (framework, bool) {
	i := slices.IndexFunc(s.pythons, func(p python) bool { return slices.Contains(p.Frameworks, module) })
	if i < 0 {
		s.add(skipped, s.current, "no Python with %s was found; name one with -python", module)
		return framework{}, false
	}
	return framework{s, module, s.pythons[i].Path}, true
}

// testData makes the folder that keeps what a job leaves.
func (f framework) testData(health string) (string, error) {
	folder := filepath.Join(f.out, "testdata", f.current, health)
	return folder, cmp.Or(os.MkdirAll(folder+"/dumps", 0o755), os.MkdirAll(folder+"/logs", 0o755))
}

// variables returns the settings of a job whose dumps, if it hangs, go in a folder.
func (f framework) variables(data string) []string {
	return []string{
		"GLOO_SOCKET_IFNAME=lo", "OMP_NUM_THREADS=1", "NO_GCE_CHECK=true", "NCCL_DEBUG=INFO",
		"TORCH_NCCL_TRACE_BUFFER_SIZE=2000", "TORCH_NCCL_DUMP_ON_TIMEOUT=1", "TORCH_DIST_USE_NCCL2=0",
		"TORCH_NCCL_DEBUG_INFO_TEMP_FILE=" + data + "/dumps/rank_", "TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC=1000",
	}
}

// job returns the command of a job on two ranks.
func (f framework) job(health, logs string, args ...string) []string {
	script := filepath.Join(f.kit, "jobs", f.module+"_job.py")
	return f.ranks(2, logs, append([]string{f.python, script, pick(f.session, "gpu", "cpu"), health}, args...)...)
}

func (f framework) runHealthy(ctx context.Context) (plain facts, err error) {
	data, err := f.testData(healthy)
	if err != nil {
		return plain, err
	}
	o, err := f.succeed(ctx, f.variables(data), f.job(healthy, data+"/logs", data+"/dumps/rank_")...)
	if err == nil {
		err = o.decode(&plain)
	}
	if err != nil {
		return plain, fmt.Errorf("the healthy job, without lockstep: %w", err)
	}
	f.fact(f.current, "%s on %s, %s", plain.Version, plain.Transport, f.python)
	if !f.standIns && !strings.HasPrefix(plain.Transport, "NCCL") {
		f.add(skipped, f.current+" on NCCL", "this build cannot use the GPUs, so the rows below are on gloo")
	}
	return plain, nil
}

// A verdict is what verify prints, and watch reports.
type verdict struct {
	Verdict  string
	Findings []struct{ Message string }
	Error    struct{ Message string }
}

// judge holds a verdict to a job's health. Where lockstep need not be sure, saying so is no failure.
func (v verdict) judge(health string, mustKnow bool) (status, string) {
	says := v.Error.Message
	if len(v.Findings) > 0 {
		says = v.Findings[0].Message
	}
	says, _, _ = strings.Cut(says, "\n")
	says = strings.TrimSuffix(fmt.Sprintf("%s: %.160s", cmp.Or(v.Verdict, "no verdict"), says), ": ")
	switch {
	case v.Verdict == "unknown" || v.Verdict == "":
		if mustKnow {
			return failed, says
		}
		return unsure, says
	case (v.Verdict == "safe") == (health == healthy):
		return passed, says
	}
	return failed, says
}

// verify judges the dumps or the logs that a job has left.
func (f framework) verify(ctx context.Context, health, what string, mustKnow bool) {
	name := fmt.Sprintf("%s %s: verify %s", f.current, health, what)
	folder := filepath.Join("testdata", f.current, health, what)
	o, err := f.execute(ctx, nil, f.bin("serialize"), "verify", "--json", folder)
	var v verdict
	if err == nil {
		err = o.decode(&v)
	}
	if err != nil {
		f.add(failed, name, "%v", err)
		return
	}
	st, says := v.judge(health, mustKnow)
	f.add(st, name, "%s", says)
}

// watch runs a job under `serialize watch`, and keeps its report and its record.
func (f framework) watch(ctx context.Context, health string, args ...string) (o outcome, v verdict, err error) {
	data, err := f.testData(health)
	if err != nil {
		return o, v, err
	}
	report := data + "/watch.json"
	command := []string{f.bin("serialize"), "watch", "--report", report, "--record", data + "/record", "--"}
	if o, err = f.execute(ctx, f.variables(data), append(command, f.job(health, "", args...)...)...); err != nil {
		return o, v, err
	}
	text, err := os.ReadFile(report)
	if err != nil {
		return o, v, fmt.Errorf("no report, and %w", o.failure())
	}
	return o, v, json.Unmarshal(text, &v)
}

func (f framework) watchHealthy(ctx context.Context, plain facts) {
	name := f.current + " healthy: watch"
	o, v, err := f.watch(ctx, healthy)
	var watched facts
	st, says := v.judge(healthy, true)
	switch {
	case err != nil:
		f.add(failed, name, "%v", err)
	case st == failed:
		f.add(failed, name, "%s (%s)", says, o.log)
	case o.code != 0 || o.decode(&watched) != nil:
		f.add(failed, name, "%v", o.failure())
	case !(math.Abs(watched.Result-plain.Result) <= 1e-3*math.Abs(plain.Result)):
		f.add(failed, name, "the job's result is %v, and %v without watch", watched.Result, plain.Result)
	case st == unsure:
		f.add(unsure, name, "%s", says) // and what it costs to see nothing is of no interest
	default:
		f.add(passed, name, "%s", says)
		cost := fmt.Sprintf("a step takes %.0f µs, and %.0f µs under watch (%+.1f%%)",
			plain.StepUS, watched.StepUS, 100*(watched.StepUS/plain.StepUS-1))
		if plain.CallUS > 0 {
			cost += fmt.Sprintf("; a small all-reduce %.1f and %.1f µs", plain.CallUS, watched.CallUS)
		}
		f.add(passed, f.current+" healthy: overhead", "%s", cost)
	}
}

func (f framework) watchFaulty(ctx context.Context, args ...string) {
	name := f.current + " faulty: watch"
	o, v, err := f.watch(ctx, faulty, args...)
	switch st, says := v.judge(faulty, true); {
	case err != nil:
		f.add(failed, name, "%v", err)
	case st == passed && (o.code != 1 || !strings.Contains(o.stderr, f.module+"_job.py:")):
		f.add(failed, name, "%s, but with exit code %d, or no line of the script (%s)", says, o.code, o.log)
	default:
		f.add(st, name, "%s", says)
	}
}
