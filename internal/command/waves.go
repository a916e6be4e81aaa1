package command

import (
	"fmt"
	"io"

	"github.com/urfave/cli/v2"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format/dot"
	"github.com/lockstep-sched/lockstep/internal/text"
	"github.com/lockstep-sched/lockstep/schedule"
	"github.com/lockstep-sched/lockstep/tensor"
)

func wavesCommand() *cli.Command {
	return &cli.Command{
		Name:      "waves",
		Usage:     "print the topological waves",
		ArgsUsage: "INPUT...",
		Description: `A node's wave is the length of the longest path to it. Text has a line for each
node, "type name dtype shape", and a blank line after each wave; ? stands for
what is not known.

Examples:
   serialize waves graph.pb --target train
   serialize waves job.json --format dot | dot -Tsvg > job.svg`,
		Flags: graphFlags(
			&cli.StringFlag{Name: "format", Value: "text", Usage: "the `FORMAT`: text, json or dot"},
			&cli.StringFlag{Name: "output", Aliases: []string{"o"}, Usage: "write to `FILE`"},
		),
		Action: waves,
	}
}

var waveWriters = map[string]func(io.Writer, *graph.Graph, [][]graph.NodeID) error{
	"text": writeWavesText,
	"json": writeWavesJSON,
	"dot":  dot.Write,
}

func waves(c *cli.Context) error {
	format := c.String("format")
	if c.Bool("json") {
		if c.IsSet("format") && format != "json" {
			return fmt.Errorf("--json contradicts --format %s", format)
		}
		format = "json"
	}
	write, ok := waveWriters[format]
	if !ok {
		return fmt.Errorf("unknown format %q: choose from text, json, dot", format)
	}
	set, opts, err := load(c, allShapes)
	if err != nil {
		return err
	}
	waves, err := schedule.Waves(set.Graph(), opts)
	if err != nil {
		return refused(c, err)
	}
	return output(c.String("output"), func(w io.Writer) error { return write(w, set.Graph(), waves) })
}

func writeWavesText(w io.Writer, g *graph.Graph, waves [][]graph.NodeID) error {
	for _, wave := range waves {
		var lines []byte
		for _, id := range wave {
			n := g.Node(id)
			lines = fmt.Appendln(lines, text.Name(n.Type), text.Name(n.Name), text.Name(n.DType.String()), n.Shape)
		}
		if _, err := w.Write(append(lines, '\n')); err != nil {
			return err
		}
	}
	return nil
}

type waveNodeJSON struct {
	Rank  int          `json:"rank"`
	Name  string       `json:"name"`
	Type  string       `json:"type"`
	DType tensor.DType `json:"dtype"`
	Shape tensor.Shape `json:"shape"`
}

func writeWavesJSON(w io.Writer, g *graph.Graph, waves [][]graph.NodeID) error {
	result := struct {
		Version int              `json:"version"`
		Waves   [][]waveNodeJSON `json:"waves"`
	}{jsonVersion, make([][]waveNodeJSON, len(waves))}
	for i, wave := range waves {
		for _, id := range wave {
			n := g.Node(id)
			result.Waves[i] = append(result.Waves[i], waveNodeJSON{n.Rank, n.Name, n.Type, n.DType, n.Shape})
		}
	}
	return writeJSON(w, result)
}
