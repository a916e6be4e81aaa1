//go:build linux

package main

import (
	"context"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
)

// goal is the part of the C loop's bus bandwidth that lockstep should reach, at the largest size.
const goal = 0.99

type timing struct {
	Bytes  int
	TimeUS float64 `json:"time_us"`
	BusBW  float64
}

// bandwidth times an all-reduce through lockstep and from plain C. They take turns, and
// each size keeps its better time.
func bandwidth(ctx context.Context, s *session) error {
	largest := 512 << 20
	if s.gpus == 1 || s.memory < 4<<30 {
		largest = 16 << 20
	}
	sizes := []string{"8", "65536", strconv.Itoa(pick(s, largest, 1<<18))}
	bench := func(sizes ...string) []string {
		list := strings.Join(sizes, ",")
		return []string{s.bin("serialize"), "bench", "allreduce", "--backend", "nccl", "--json", "--bytes", list}
	}
	var ours, plain, threaded []timing
	for round := range pick(s, 2, 1) {
		if err := s.keepBest(ctx, &ours, len(sizes), nil, bench(sizes...)); err != nil {
			return fmt.Errorf("lockstep: %w", err)
		}
		id := filepath.Join(s.out, "logs", fmt.Sprint("nccl-id-", round))
		loop := append([]string{s.bin("allreduce"), id}, sizes...)
		if err := s.keepBest(ctx, &plain, len(sizes), []string{"NCCL_COMM_BLOCKING=1"}, loop); err != nil {
			return fmt.Errorf("the C loop: %w", err)
		}
	}
	table := fmt.Sprintf("All-reduce on %d ranks, each awaited before the next, beside a C loop on blocking "+
		"communicators:\nbytes\tlockstep µs\tC µs\tlockstep GB/s\tC GB/s\tof C\n", max(s.gpus, 2))
	for i, t := range ours {
		table += fmt.Sprintf("%d\t%.1f\t%.1f\t%.2f\t%.2f\t%.1f%%\n",
			t.Bytes, t.TimeUS, plain[i].TimeUS, t.BusBW, plain[i].BusBW, 100*plain[i].TimeUS/t.TimeUS)
	}
	s.tables = append(s.tables, table)
	part := plain[len(sizes)-1].TimeUS / ours[len(sizes)-1].TimeUS
	if s.standIns {
		s.add(passed, "bandwidth", "lockstep and the C loop both get the right sums; here their times mean nothing")
	} else {
		s.add(judgeBandwidth(part), "bandwidth", "%.1f%% of the C loop's; the goal is %.0f%%", 100*part, 100*goal)
	}

	if err := s.keepBest(ctx, &threaded, 1, []string{"NCCL_COMM_BLOCKING=0"}, bench(sizes[0])); err != nil {
		return fmt.Errorf("on non-blocking communicators: %w", err)
	}
	s.add(passed, "latency", "%.1f µs for 8 bytes, beside %.1f µs in C, and %.1f µs on non-blocking communicators",
		ours[0].TimeUS, plain[0].TimeUS, threaded[0].TimeUS)
	return nil
}

func judgeBandwidth(part float64) status {
	if part < goal {
		return missed
	}
	return passed
}

func (s *session) keepBest(ctx context.Context, best *[]timing, sizes int, env, command []string) error {
	o, err := s.succeed(ctx, env, s.ranks(max(s.gpus, 2), "", command...)...)
	if err != nil {
		return err
	}
	var got struct{ Results []timing }
	if err := o.decode(&got); err != nil {
		return err
	}
	if len(got.Results) != sizes {
		return fmt.Errorf("%d results for %d sizes (%s)", len(got.Results), sizes, o.log)
	}
	for i, earlier := range *best {
		if earlier.TimeUS < got.Results[i].TimeUS {
			got.Results[i] = earlier
		}
	}
	*best = got.Results
	return nil
}
