package command

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/urfave/cli/v2"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/graph/graphfile"
	"github.com/lockstep-sched/lockstep/internal/job/launch"
	"github.com/lockstep-sched/lockstep/internal/model/explain"
	"github.com/lockstep-sched/lockstep/internal/report"
	"github.com/lockstep-sched/lockstep/internal/sys/interrupt"
	"github.com/lockstep-sched/lockstep/schedule"
)

func rewriteCommand() *cli.Command {
	return &cli.Command{
		Name:      "rewrite",
		Usage:     "add the control edges that fix one order",
		ArgsUsage: "INPUT... -o OUT",
		Description: `The output is the input with edges spliced in; every other byte stays. It is
verified first, and written whole or not at all. One file gives a file; several,
or a directory, give a directory with the same names. Exits 1, writing nothing,
if edges cannot make the job safe.

A rank that gives only its own file agrees on one order with the others, through
--store or else the launcher's store. With neither, or with --store none, it
orders its collectives by key.

Examples:
   serialize rewrite graph.pb -o ordered.pb
   serialize rewrite rank0.pbtxt rank1.pbtxt -o ordered/
   serialize rewrite model.meta --in-place --target init --target train
   serialize rewrite - -o - < job.json
   serialize rewrite mine.pb -o ordered.pb --store tcp://10.0.0.1:29500 --rank 3 --ranks 8`,
		Flags: graphFlags(peerFlags(append(planFlags(),
			&cli.StringFlag{
				Name: "output", Aliases: []string{"o"}, Usage: "write to `OUT`, or to standard output if it is -",
			},
			&cli.BoolFlag{Name: "in-place", Usage: "replace the inputs", DisableDefaultText: true},
			// The Python package passes this, with --json, in place of an output.
			&cli.BoolFlag{
				Name: "additions", Usage: "write nothing, and list what a live graph must gain", Hidden: true,
			},
			chainFlag(),
			&cli.IntFlag{
				Name: "ranks", Usage: "agree with the others of `N` ranks", DefaultText: "as the launcher says",
			},
		)...)...),
		Action: rewrite,
	}
}

func chainFlag() cli.Flag {
	return &cli.StringFlag{
		Name: "chain", Value: string(schedule.Collectives),
		Usage: "`WHAT` to join: collectives, their inputs (not safe), or both",
	}
}

func rewrite(c *cli.Context) error {
	out := c.String("output")
	switch {
	case c.Bool("additions") && (out != "" || c.Bool("in-place") || !c.Bool("json")):
		return usageError(c, errors.New("--additions goes with --json, and with no output"), false)
	case (out != "") == c.Bool("in-place") && !c.Bool("additions"):
		return usageError(c, errors.New("give either -o OUT or --in-place"), false)
	case out == "-" && c.Bool("json"):
		return usageError(c, errors.New("the graph and --json cannot both go to standard output"), false)
	case c.String("store") == noStore && (c.IsSet("rank") || c.IsSet("ranks")):
		return usageError(c, errors.New("--rank and --ranks do not go with --store none"), false)
	case c.String("store") == noStore:
	case c.IsSet("store") || c.IsSet("rank"):
		place, err := findPlace(c)
		if err != nil {
			return err
		}
		return rewriteAgreed(c, place, out)
	case c.IsSet("ranks"):
		return usageError(c, errors.New("--ranks goes with --store"), false)
	default:
		if place, ok, err := launchedPeers(c); err != nil {
			return err
		} else if ok {
			return rewriteAgreed(c, place, out)
		}
	}
	set, opts, err := load(c, opShapes)
	if err != nil {
		return err
	}
	if out == "-" && len(set.Files()) > 1 {
		return fmt.Errorf("%d files cannot go to standard output; give -o a directory", len(set.Files()))
	}
	meter.start("ordering")
	plan, err := schedule.Serialize(set.Graph(), opts)
	if err != nil {
		return refused(c, err)
	}
	return deliver(c, set, out, plan, func() planJSON { return newPlanJSON(set.Graph(), plan) })
}

// rewriteAgreed is rewrite for one rank of several.
func rewriteAgreed(c *cli.Context, place launch.Place, out string) error {
	opts, err := scheduleOptions(c)
	if err != nil {
		return err
	}
	in, err := ownInput(c)
	if err != nil {
		return err
	}
	ctx, stop := interrupt.Promptly(c.Context)
	defer stop()
	return inJob(ctx, c, place, func(s *launch.Session) error {
		set, a, err := in.ForRank(place.Rank).Agree(ctx, s, opts)
		if err != nil {
			return refused(c, err)
		}
		plan, err := a.Bind(set)
		if err != nil {
			return err
		}
		asJSON := func() planJSON { return answerJSON(place.Rank, a) }
		return deliver(c, set, launch.ForRank(out, place.Rank), plan, asJSON)
	})
}

// deliver writes the patched files, and then says what was done.
func deliver(c *cli.Context, set *graphfile.Set, out string, plan *schedule.Plan, asJSON func() planJSON) error {
	var notes []string
	var additions json.RawMessage
	var err error
	if c.Bool("additions") {
		additions, err = set.Additions(plan.Patch)
	} else {
		notes, err = save(set, out, plan.Patch)
	}
	if err != nil {
		return err
	}
	_, unfetched := explain.Extent(set.Graph())
	note(c, append(notes, report.Command.Lines(unfetched)...)...)
	tell("warning", plan.Warnings...)
	switch {
	case c.Bool("json"):
		return printJSON(c, struct {
			planJSON
			*notesJSON
			Additions json.RawMessage `json:"additions,omitempty"`
		}{asJSON(), notesOf(c), additions})
	case out == "-":
		return say(os.Stderr, plan.String())
	}
	return say(os.Stdout, plan.String())
}

func save(set *graphfile.Set, out string, patch graph.Patch) (notes []string, err error) {
	if out == "-" {
		return nil, output(out, func(w io.Writer) error { return set.Rewrite(w, 0, patch) })
	}
	meter.start("writing")
	err = interrupt.Shield(func(ctx context.Context) (err error) {
		if out == "" {
			notes, err = set.SaveInPlace(ctx, patch)
		} else {
			notes, err = set.Save(ctx, out, patch)
		}
		return err
	})
	return notes, err
}

type planJSON struct {
	Version     int                `json:"version"`
	Edges       []edgeJSON         `json:"edges"`
	Order       []string           `json:"order"`
	Digest      string             `json:"digest"`
	Proved      bool               `json:"proved"`
	Condition   string             `json:"condition,omitempty"`
	Extent      string             `json:"extent,omitempty"`
	Findings    []schedule.Finding `json:"findings"`
	Warnings    []string           `json:"warnings"`
	Assumptions []string           `json:"assumptions"`
	Text        string             `json:"text"`
}

type edgeJSON struct {
	Rank  int    `json:"rank"`
	From  string `json:"from"`
	To    string `json:"to"`
	Scope string `json:"scope,omitempty"`
}

func newPlanJSON(g *graph.Graph, plan *schedule.Plan) planJSON {
	edges := make([]edgeJSON, len(plan.Patch))
	for i, e := range plan.Patch {
		edges[i] = edgeJSON{
			max(g.Rank(e.To), g.Rank(e.From)), g.Name(e.From), g.Name(e.To), g.Scopes()[g.ScopeOf(e.To)].Name,
		}
	}
	return planJSON{
		jsonVersion, edges, plan.Order, plan.Digest, plan.Proved, plan.Condition, plan.Extent,
		append([]schedule.Finding{}, plan.Findings...),
		append([]string{}, plan.Warnings...), append([]string{}, plan.Assumptions...), plan.String(),
	}
}
