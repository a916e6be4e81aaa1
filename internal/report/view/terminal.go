package view

import (
	"fmt"
	"io"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// groupColours are ANSI's cyan, magenta, green, yellow and blue. Red would look like a fault.
var groupColours = [...]int{36, 35, 32, 33, 34}

// WriteText writes a line for each node, and a blank line after each wave. In
// colour, an op's line has its group's.
func WriteText(w io.Writer, g *graph.Graph, waves [][]graph.NodeID, colour bool) error {
	var lines []byte
	for _, wave := range waves {
		lines = lines[:0]
		for _, id := range wave {
			n, end := g.Node(id), "\n"
			if colour && g.Communicates(id) {
				lines = fmt.Appendf(lines, "\x1b[1;%dm", groupColours[int(g.Op(id).Group)%len(groupColours)])
				end = "\x1b[0m\n"
			}
			lines = fmt.Appendf(lines, "%s %s %s %v%s",
				text.Name(n.Type), text.Name(n.Name), text.Name(n.DType.String()), n.Shape, end)
		}
		if _, err := w.Write(append(lines, '\n')); err != nil {
			return err
		}
	}
	return nil
}
