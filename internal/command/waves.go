package command

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"
	"github.com/urfave/cli/v2"
	"golang.org/x/term"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format/dot"
	"github.com/lockstep-sched/lockstep/internal/report/view"
	"github.com/lockstep-sched/lockstep/internal/text"
	"github.com/lockstep-sched/lockstep/schedule"
	"github.com/lockstep-sched/lockstep/tensor"
)

func wavesCommand() *cli.Command {
	return &cli.Command{
		Name:      "waves",
		Usage:     "draw who waits for whom, or print a graph's topological waves",
		ArgsUsage: "INPUT...",
		Description: `A node's wave is the length of the longest path to it. Text has a line for each
node, "type name dtype shape", and a blank line after each wave; ? stands for
what is not known. HTML is one page with the graph, any finding, the edges that
a rewrite adds, and the predicted step.

Examples:
   serialize waves graph.pb --target train
   serialize waves job.json --collectives --rank 0 --rewritten
   serialize waves job.json --format html -o job.html
   serialize waves job.json --format dot | dot -Tsvg > job.svg`,
		Flags: graphFlags(append([]cli.Flag{
			&cli.StringFlag{
				Name: "format", Value: "text", Usage: "the `FORMAT`: text, json, dot or html",
				DefaultText: "by the extension of -o, else text",
			},
			&cli.StringFlag{Name: "output", Aliases: []string{"o"}, Usage: "write to `FILE`"},
			&cli.BoolFlag{Name: "collectives", Usage: "list only the nodes that communicate", DisableDefaultText: true},
			&cli.IntFlag{Name: "rank", Usage: "list only the nodes of rank `N`", DefaultText: "all"},
			&cli.BoolFlag{
				Name: "rewritten", Usage: "show the graph as a rewrite with --policy leaves it",
				DisableDefaultText: true,
			},
		}, planFlags()...)...),
		Action: waves,
	}
}

func wavesFormat(c *cli.Context) (string, error) {
	format, ext := c.String("format"), strings.ToLower(filepath.Ext(c.String("output")))
	if c.Bool("json") {
		if c.IsSet("format") && format != "json" {
			return "", fmt.Errorf("--json contradicts --format %s", format)
		}
		format = "json"
	} else if !c.IsSet("format") && slices.Contains([]string{".json", ".dot", ".html"}, ext) {
		format = ext[1:]
	}
	switch listing := format == "text" || format == "json"; {
	case !listing && format != "dot" && format != "html":
		return "", fmt.Errorf("unknown format %q: choose from text, json, dot, html", format)
	case !listing && (c.Bool("collectives") || c.IsSet("rank")):
		return "", fmt.Errorf("--format %s draws the whole graph; --collectives and --rank are for text and json",
			format)
	case c.IsSet("policy") && format != "html" && !c.Bool("rewritten"):
		return "", errors.New("--policy has no effect without --rewritten")
	}
	return format, nil
}

func waves(c *cli.Context) error {
	format, err := wavesFormat(c)
	if err != nil {
		return err
	}
	set, opts, err := load(c, allShapes)
	if err == nil {
		err = spareInputs(c, "output", set.Files()...)
	}
	if err != nil {
		return err
	}
	g, path := set.Graph(), c.String("output")
	if c.IsSet("rank") && !slices.Contains(g.Ranks(), c.Int("rank")) {
		return fmt.Errorf("--rank %d: the job has only %s", c.Int("rank"), text.Ranks(g.Ranks()))
	}
	meter.start("drawing")
	if format == "html" {
		page := view.Page{
			Title: pageTitle(c), Graph: g, Options: opts, Rewritten: c.Bool("rewritten"), Command: rewriteLine(c),
		}
		return output(path, page.WriteHTML)
	}
	if c.Bool("rewritten") {
		plan, err := schedule.Serialize(g, opts)
		if err != nil {
			return refused(c, err)
		}
		tell("warning", plan.Warnings...)
		if g, err = g.Apply(plan.Patch); err != nil {
			return err
		}
	}
	waves, err := schedule.Waves(g, opts)
	if err != nil {
		return refused(c, err)
	}
	if c.Bool("collectives") {
		waves = view.KeepNodes(waves, g.Communicates)
	}
	if c.IsSet("rank") {
		waves = view.KeepNodes(waves, view.RunsOn(g, c.Int("rank")))
	}
	return output(path, func(w io.Writer) error {
		switch format {
		case "json":
			return writeWavesJSON(w, g, waves, notesOf(c))
		case "dot":
			return dot.Write(w, g, waves)
		}
		return view.WriteText(w, g, waves, wantsColour(path, term.IsTerminal(int(os.Stdout.Fd()))))
	})
}

func pageTitle(c *cli.Context) string {
	var names []string
	for _, path := range c.Args().Slice() {
		names = append(names, filepath.Base(path))
	}
	return text.List(names, 3)
}

// rewriteLine returns the command that rewrites the same inputs, with the flags that bear on its order.
func rewriteLine(c *cli.Context) string {
	words := []string{"serialize", "rewrite"}
	for _, path := range c.Args().Slice() {
		if path != "-" && strings.HasPrefix(path, "-") {
			path = "./" + path
		}
		words = append(words, path)
	}
	for _, flag := range slices.Concat(readFlags(), hardwareFlags(), []cli.Flag{modelFlag()}) {
		name := flag.Names()[0]
		values := c.StringSlice(name)
		if _, repeats := flag.(*cli.StringSliceFlag); !repeats && c.IsSet(name) {
			values = []string{c.String(name)}
		}
		for _, value := range values {
			words = append(words, "--"+name+"="+value)
		}
	}
	out := "ordered"
	if c.NArg() == 1 {
		out += filepath.Ext(c.Args().First())
	}
	return shellescape.QuoteCommand(append(words, "-o", out))
}

func wantsColour(path string, terminal bool) bool {
	return terminal && (path == "" || path == "-") && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
}

type waveNodeJSON struct {
	Rank  int          `json:"rank"`
	Name  string       `json:"name"`
	Type  string       `json:"type"`
	DType tensor.DType `json:"dtype"`
	Shape tensor.Shape `json:"shape"`
}

func writeWavesJSON(w io.Writer, g *graph.Graph, waves [][]graph.NodeID, notes *notesJSON) error {
	result := struct {
		Version int              `json:"version"`
		Waves   [][]waveNodeJSON `json:"waves"`
		*notesJSON
	}{jsonVersion, make([][]waveNodeJSON, len(waves)), notes}
	for i, wave := range waves {
		for _, id := range wave {
			n := g.Node(id)
			result.Waves[i] = append(result.Waves[i], waveNodeJSON{n.Rank, n.Name, n.Type, n.DType, n.Shape})
		}
	}
	return writeJSON(w, result)
}
