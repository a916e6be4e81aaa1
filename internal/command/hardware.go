package command

import (
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/lockstep-sched/lockstep/internal/backend/gpu"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/report"
	"github.com/lockstep-sched/lockstep/nccl"
	"github.com/lockstep-sched/lockstep/schedule"
)

// hardwareFlags set the figures from which missing costs are estimated.
func hardwareFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{Name: "latency", Usage: "estimate that any op takes at least `TIME`", DefaultText: "20us"},
		&cli.StringFlag{
			Name: "bandwidth", Usage: "estimate ops at a bus bandwidth of `N` GB/s, or nvml for this machine's links",
			DefaultText: "25",
		},
		&cli.StringFlag{
			Name: "memory-bandwidth", Usage: "estimate compute at `N` GB/s of memory traffic", DefaultText: "1000",
		},
		&cli.StringFlag{Name: "tflops", Usage: "estimate products and convolutions at `N` TFLOP/s", DefaultText: "100"},
	}
}

func hardware(c *cli.Context) (h schedule.Hardware, err error) {
	if c.IsSet("latency") {
		if h.Latency, err = time.ParseDuration(c.String("latency")); err != nil || h.Latency < 0 {
			return h, fmt.Errorf("--latency %q: give a time that is not negative, such as 20us", c.String("latency"))
		}
		h.Latency = max(h.Latency, time.Nanosecond) // since zero asks for the default
	}
	if h.MemoryBandwidth, err = rateFlag(c, "memory-bandwidth", "GB/s", 1e9); err != nil {
		return h, err
	}
	if h.FLOPS, err = rateFlag(c, "tflops", "TFLOP/s", 1e12); err != nil {
		return h, err
	}
	if c.String("bandwidth") != "nvml" {
		h.Bandwidth, err = rateFlag(c, "bandwidth", "GB/s", 1e9)
		return h, err
	}
	gpus, err := nccl.GPUs()
	if err != nil {
		return h, fmt.Errorf("--bandwidth nvml: %w", err)
	}
	link, gbs, err := gpu.SlowestLink(gpus)
	if err != nil {
		return h, fmt.Errorf("--bandwidth nvml: %w; give a number of GB/s", err)
	}
	note(c, report.Command.Line(finding.BandwidthOfMachine{Link: link, GBs: gbs}))
	h.Bandwidth = float64(gbs) * 1e9
	return h, nil
}

func rateFlag(c *cli.Context, name, unit string, scale float64) (float64, error) {
	if !c.IsSet(name) {
		return 0, nil
	}
	v, err := strconv.ParseFloat(c.String(name), 64)
	v *= scale
	if err != nil || math.IsNaN(v) || math.IsInf(v, 0) || v <= 0 {
		return 0, fmt.Errorf("--%s %q: give a positive, finite number of %s", name, c.String(name), unit)
	}
	return v, nil
}
