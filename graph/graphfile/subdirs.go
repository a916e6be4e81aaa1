package graphfile

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// A directory that lies beside the graphs is skipped, unless it may hold a rank's file.

// maxSearched bounds the entries that are looked at below such a directory's own, since
// it may be a data set.
const maxSearched = 20_000

// machineDir matches the directory of one machine or process, as node1 is.
var machineDir = text.Pattern(`(?i)^(node|host|machine|server|worker|rank|proc|process|task|replica)[-_.=]?\d`)

// A copyDir holds graphs under the job's own names, as a rewrite leaves them.
type copyDir struct {
	top   *input // the directory beside the graphs, which it is or is in
	paths []string
}

// suspectDir says why a directory may hold a rank's file. It searches the nearest levels first.
func (f *jobNames) suspectDir(top *input) string {
	name := pattern(strings.ToLower(filepath.Base(top.path)))
	if f.patterns[name] || f.dirPatterns[name] {
		return "Its name suggests that it is a rank's"
	}
	left := maxSearched
	for queue := []string{top.path}; len(queue) > 0 && left > 0; queue = queue[1:] {
		entries, _ := os.ReadDir(queue[0]) // one that cannot be read is named among those skipped
		if queue[0] != top.path {
			entries = entries[:min(len(entries), left)]
			left -= len(entries) + 1
		}
		var namesakes []string
		for _, e := range entries {
			in := newInput(filepath.Join(queue[0], e.Name()), "")
			switch name := in.plainName(); {
			case strings.HasPrefix(name, "."):
			case f.models && queue[0] == top.path && (name == "variables" || f.patterns[name]):
				return "It looks like a rank's SavedModel"
			case e.IsDir():
				queue = append(queue, in.path)
			case !f.mayBeGraph(in):
			case f.names[name] && in.format != nil && !machineDir().MatchString(filepath.Base(queue[0])):
				namesakes = append(namesakes, in.path)
			default:
				return holdsRank(in.path)
			}
		}
		if namesakes != nil {
			f.set.copies = append(f.set.copies, copyDir{top, namesakes})
		}
	}
	return ""
}

func holdsRank(path string) string {
	return "It holds " + text.Name(path) + ", which may be a rank's file"
}

// mayBeGraph reads the start of a file with a graph's extension. It reports whether that is
// of the job's format, or is named like a rank's file and is not plainly something else.
func (f *jobNames) mayBeGraph(in *input) bool {
	name := in.plainName()
	ext := filepath.Ext(pattern(name))
	if !f.extensions[ext] || slices.Contains(companions, name) {
		return false
	}
	if info, err := os.Stat(in.path); err != nil || !info.Mode().IsRegular() { // opening a pipe could wait for ever
		return false
	}
	if file, err := os.Open(in.path); err == nil {
		defer file.Close()
		head, _ := io.ReadAll(io.LimitReader(file, headSize))
		in.decode(head)
	}
	if in.format == f.set.format {
		return true
	}
	in.format = nil
	return f.patterns[pattern(name)] && (len(in.Data) == 0 || !in.hasOtherUse(ext) || marked(f.set.format, in.Data))
}

// checkCopies refuses graphs that were taken for copies by their names, but in which other
// ranks communicate than in the job. Each machine may number its files from 0.
func (o Options) checkCopies(s *Set) error {
	if s.copies == nil {
		return nil
	}
	known := involved(s.Graph())
	for _, dir := range s.copies {
		copied, err := Options{Ops: o.Ops, Groups: o.Groups, Subset: true, SkipShapes: true}.Read(dir.paths...)
		if err != nil {
			return fmt.Errorf("%w\n%s. %s", err, holdsRank(dir.paths[0]), moveItAway)
		}
		for rank := range involved(copied.Graph()) {
			if !known[rank] {
				return fmt.Errorf("%w\n%s. %s", dir.top.fault(), holdsRank(dir.paths[0]), moveItAway)
			}
		}
	}
	return nil
}

// involved returns the ranks that have an op, or are in the group of one.
func involved(g *graph.Graph) map[int]bool {
	ranks, used := map[int]bool{}, make([]bool, len(g.Groups()))
	for id := range graph.NodeID(g.Len()) {
		if g.Communicates(id) {
			used[g.Op(id).Group] = true
			if !g.Traits().SPMD {
				ranks[g.Rank(id)] = true
			}
		}
	}
	for id, group := range g.Groups() {
		for _, rank := range slices.Concat(group.Communicators()...) {
			if used[id] {
				ranks[rank] = true
			}
		}
	}
	return ranks
}
