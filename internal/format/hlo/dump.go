package hlo

import (
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// A process is one JAX process, which may drive many devices.
type process struct {
	rank    int
	name    string
	files   []*format.File
	modules []*module
}

// A program is the module that each process compiled for one function.
type program []compiled

type compiled struct {
	rank   int
	module *module
}

var (
	dumpName   = text.Pattern(`^module_\d+\.`)
	lastNumber = text.Pattern(`(\d+)\D*$`)
)

// The stages at which XLA dumps a module, in rising order of how near they are to what runs.
const (
	otherStage = iota
	beforeOptimizations
	betweenPasses
	afterOptimizations
)

func stage(f *format.File) int {
	name := strings.TrimSuffix(filepath.Base(f.Name), ".gz")
	name = strings.TrimSuffix(name, filepath.Ext(name))
	switch {
	case strings.HasSuffix(name, "after_optimizations"):
		return afterOptimizations
	case strings.HasSuffix(name, "before_optimizations"):
		return beforeOptimizations
	case passName().MatchString(name):
		return betweenPasses
	}
	return otherStage
}

// passName matches the dumps that XLA makes between passes.
var passName = text.Pattern(`\.\d{4,}\.|(before|after)_spmd_partitioning$`)

// processes sorts files by the process that wrote them. A dump directory is one
// process, of which only each module's latest stage is kept. Any other file is
// a process by itself.
func processes(files []format.File) (all []*process, dumped bool) {
	all = dumpDirectories(files)
	if all != nil {
		return all, true
	}
	for i := range files {
		all = append(all, &process{rank: files[i].Rank, name: files[i].Name, files: []*format.File{&files[i]}})
	}
	return all, false
}

// dumpDirectories returns nil unless all files are named as XLA names its dumps.
func dumpDirectories(files []format.File) (all []*process) {
	sorted := make([]*format.File, len(files))
	for i := range files {
		sorted[i] = &files[i]
	}
	slices.SortFunc(sorted, func(a, b *format.File) int { return text.Compare(a.Name, b.Name) })
	if !slices.ContainsFunc(sorted, func(f *format.File) bool { return stage(f) != otherStage }) {
		return nil
	}
	byDir, place := map[string]*process{}, map[string]int{}
	for _, f := range sorted {
		dir, base := filepath.Split(f.Name)
		id := dumpName().FindString(base)
		if id == "" {
			return nil
		}
		p := byDir[dir]
		if p == nil {
			p = &process{rank: len(all), name: filepath.Clean(dir)}
			all, byDir[dir] = append(all, p), p
		}
		i, seen := place[dir+id]
		switch {
		case !seen:
			place[dir+id], p.files = len(p.files), append(p.files, f)
		case stage(f) == stage(p.files[i]) && (stage(f) == beforeOptimizations || stage(f) == afterOptimizations):
			return nil // each is dumped once, so several processes have written here
		case stage(f) >= stage(p.files[i]):
			p.files[i] = f
		}
	}
	numberByName(all)
	return all
}

// numberByName takes ranks from the names of directories, if those all differ.
func numberByName(all []*process) {
	ranks := map[int]*process{}
	for _, p := range all {
		if match := lastNumber().FindStringSubmatch(p.name); match != nil {
			if n, err := strconv.Atoi(match[1]); err == nil {
				ranks[n] = p
			}
		}
	}
	if len(ranks) == len(all) && len(all) > 1 {
		for n, p := range ranks {
			p.rank = n
		}
	}
}

// programs lines up the modules of the processes. Those of dump directories go
// by name, since each process numbers its own, and only those that communicate
// or soon will are kept, along with any lone namesake that does not.
func programs(all []*process, dumped bool) (found []program) {
	index, communicates, repeated := map[string]int{}, map[string]bool{}, map[string]bool{}
	for _, p := range all {
		seen := map[string]bool{}
		for _, m := range p.modules {
			communicates[m.name] = communicates[m.name] || m.entry.communicates
			repeated[m.name], seen[m.name] = repeated[m.name] || seen[m.name], true
		}
	}
	for _, p := range all {
		seen := map[string]int{}
		for _, m := range p.modules {
			var name string
			if dumped {
				name = m.name
				if !m.entry.communicates && (!communicates[name] || repeated[name]) && !m.awaitsPartitioner() {
					continue
				}
			}
			seen[name]++
			key := fmt.Sprint(name, " ", seen[name])
			if _, ok := index[key]; !ok {
				index[key], found = len(found), append(found, nil)
			}
			found[index[key]] = append(found[index[key]], compiled{p.rank, m})
		}
	}
	return found
}
