package command

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/graph/graphfile"
	"github.com/lockstep-sched/lockstep/internal/sys/heap"
	"github.com/lockstep-sched/lockstep/schedule"
)

func jsonFlag() cli.Flag {
	return &cli.BoolFlag{Name: "json", Usage: "print the result as JSON", DisableDefaultText: true}
}

// graphFlags returns a command's own flags, then those of all that read graphs.
func graphFlags(own ...cli.Flag) []cli.Flag {
	return append(append(own, readFlags()...), modelFlag(), jsonFlag())
}

// readFlags say what the files do not.
func readFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringSliceFlag{
			Name: "target", KeepSpace: true, Usage: "fetch the nodes `a,b` as one step; repeat it for each step",
		},
		&cli.StringSliceFlag{Name: "op", Usage: "treat an op type as a collective, as in `MyOp=allreduce`"},
		&cli.StringSliceFlag{
			Name: "group", Usage: "give the members of a group whose file omits them, as in `name=0,1,4-7`",
		},
	}
}

func modelFlag() cli.Flag {
	return &cli.StringFlag{
		Name: "model", Usage: "the `MODEL` of a rank's queues: device, exclusive or group",
		DefaultText: "device; exclusive for unscheduled HLO",
	}
}

// planFlags are the flags of commands that choose an order.
func planFlags() []cli.Flag {
	return append([]cli.Flag{
		&cli.StringFlag{
			Name:        "policy",
			Usage:       "the `POLICY` that picks among safe orders: wave, key or overlap",
			DefaultText: "wave; key for a rank that cannot reach its peers",
		},
	}, hardwareFlags()...)
}

func scheduleOptions(c *cli.Context) (schedule.Options, error) {
	opts := schedule.Options{
		Model: schedule.Model(c.String("model")), Policy: schedule.Policy(c.String("policy")),
		Chain: schedule.Chain(c.String("chain")), Budget: c.Int("budget"), ForCommand: true,
	}
	var err error
	if opts.Hardware, err = hardware(c); err != nil {
		return opts, err
	}
	return opts, opts.Validate()
}

// A detail says how much of its inputs a command needs.
type detail uint8

const (
	allShapes detail = iota
	opShapes         // and not those of compute nodes
	verdict          // nor the recorded calls that cannot bear on it
)

// load reads the inputs and the options that the flags give.
func load(c *cli.Context, want detail) (*graphfile.Set, schedule.Options, error) {
	opts, err := scheduleOptions(c)
	if err != nil {
		return nil, opts, err
	}
	if !c.Args().Present() {
		return nil, opts, usageError(c, errors.New("give a graph file, or a directory of them"), false)
	}
	read, err := readOptions(c)
	if err != nil {
		return nil, opts, err
	}
	heap.PrepareToRead(c.Args().Slice(), graphfile.IsStreamed)
	meter.start("reading")
	read.SkipShapes, read.Progress = want >= opShapes && opts.Policy != schedule.Overlap, meter.update
	read.SkipSettled = want == verdict && opts.Model == ""
	set, err := read.Read(c.Args().Slice()...)
	meter.stop()
	if err != nil {
		return nil, opts, err
	}
	if set.Graph().Traits().Prefix { // the traces that it was made from are garbage now
		heap.StopDeferring()
	}
	noteSkipped(c, set)
	return set, opts, spareInputs(c, "trace", set.Files()...)
}

// spareInputs refuses a flag that would write a report over one of the graph's files.
func spareInputs(c *cli.Context, flag string, inputs ...string) error {
	if target, err := os.Stat(c.String(flag)); err == nil && target.Mode().IsRegular() {
		for _, name := range inputs {
			if input, err := os.Stat(name); err == nil && os.SameFile(input, target) {
				return fmt.Errorf("--%s would replace %s, which is an input; give another file", flag, name)
			}
		}
	}
	return nil
}

func readOptions(c *cli.Context) (graphfile.Options, error) {
	opts := graphfile.Options{Stdin: c.App.Reader}
	for _, step := range c.StringSlice("target") {
		names := strings.Split(step, ",")
		for i := range names {
			names[i] = strings.TrimSpace(names[i])
		}
		if slices.Contains(names, "") {
			return opts, fmt.Errorf("--target %q: a node's name is empty", step)
		}
		opts.Targets = append(opts.Targets, names)
	}
	var err error
	if opts.Ops, err = assignments(c, "op", "Type=kind", parseKind); err != nil {
		return opts, err
	}
	opts.Groups, err = assignments(c, "group", "name=0,1,2", parseRanks)
	return opts, err
}

// assignments parses the name=value uses of a flag.
func assignments[T any](c *cli.Context, flag, form string, parse func(string) (T, error)) (map[string]T, error) {
	values := map[string]T{}
	for _, arg := range c.StringSlice(flag) {
		i := strings.LastIndexByte(arg, '=')
		if i <= 0 {
			return nil, fmt.Errorf("--%s %q: write it as %s", flag, arg, form)
		}
		if _, again := values[arg[:i]]; again {
			return nil, fmt.Errorf("--%s %q: %q is given twice", flag, arg, arg[:i])
		}
		v, err := parse(arg[i+1:])
		if err != nil {
			return nil, fmt.Errorf("--%s %q: %w", flag, arg, err)
		}
		values[arg[:i]] = v
	}
	return values, nil
}

func parseKind(name string) (graph.Kind, error) {
	kind, ok := graph.ParseKind(name)
	if ok {
		return kind, nil
	}
	var names []string
	for k := graph.Compute; k <= graph.Recv; k++ {
		names = append(names, k.String())
	}
	return 0, fmt.Errorf("the kinds are %s", strings.Join(names, ", "))
}

const maxListedRanks = 1 << 20

// parseRanks reads a list such as "0,2,4-7".
func parseRanks(list string) ([]int, error) {
	var ranks []int
	for item := range strings.SplitSeq(list, ",") {
		from, to, isRange := strings.Cut(strings.TrimSpace(item), "-")
		if !isRange {
			to = from
		}
		first, errFirst := strconv.ParseUint(from, 10, 31)
		last, errLast := strconv.ParseUint(to, 10, 31)
		switch {
		case errFirst != nil || errLast != nil || last < first:
			return nil, fmt.Errorf("%q is not a rank or a range of ranks", item)
		case len(ranks)+int(last-first) >= maxListedRanks:
			return nil, fmt.Errorf("it lists more than %d ranks", maxListedRanks)
		}
		for rank := first; rank <= last; rank++ {
			ranks = append(ranks, int(rank))
		}
	}
	if len(slices.Compact(slices.Sorted(slices.Values(ranks)))) < len(ranks) {
		return nil, errors.New("it lists a rank twice")
	}
	return ranks, nil
}
