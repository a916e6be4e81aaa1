package graphfile

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/lockstep-sched/lockstep/internal/text"
)

// A stray is an entry of a directory that holds no graph of a known format. Most
// are harmless. But if one is a rank's file, the other ranks could pass for safe.

// headSize is how much of a stray is kept, to tell what it is.
const headSize = 16 << 10

var (
	numbers = text.Pattern(`\d+`)
	// wrappers are what compressing or downloading a file adds to its name.
	wrappers = text.Pattern(`(\.(gz|xz|zstd?|bz2|lz4|lzma|br|z|zip|7z|part|partial|crdownload))+$`)
	// documents are the extensions of pictures, prose and programs, which may well
	// quote a graph or be named after one.
	documents = strings.Fields(`.png .jpg .jpeg .gif .svg .pdf .html .md .rst .log .out .err .stdout .stderr
		.py .ipynb .sh .go .yaml .yml .toml .csv .tsv`)
	// companions are the files that TensorFlow writes beside a graph, with a graph's extension.
	companions = []string{"fingerprint.pb", "keras_metadata.pb", "projector_config.pbtxt"}

	xlaDump  = text.Pattern(`^module_\d+\.`)
	xlaStage = text.Pattern(`(before|after)_optimizations\.txt$`)
)

// plainName is a file's name in lower case, as it was before it was compressed.
func (in *input) plainName() string {
	return wrappers().ReplaceAllString(strings.ToLower(filepath.Base(in.path)), "")
}

// pattern is what a name has in common with those of other ranks: rank17.pb gives rank0.pb.
func pattern(name string) string { return numbers().ReplaceAllString(name, "0") }

func stem(name string) string { return strings.TrimSuffix(name, filepath.Ext(name)) }

func (in *input) inXLADump() bool { return in.Listed && xlaDump().MatchString(filepath.Base(in.path)) }

// broken reports whether a file shows nothing of what it was meant to hold.
func (in *input) broken() bool { return in.err != nil || in.Damage != nil || len(in.Data) == 0 }

// opaque reports whether a file is a wrapper or a pointer, which could hold anything.
func (in *input) opaque() bool {
	other := in.lookalike()
	return other != nil && other.opaque
}

// archive reports whether a file is a zip archive, which is seldom just one rank's graph.
func (in *input) archive() bool { return bytes.HasPrefix(in.Data, []byte(zipMagic)) }

// jobNames is what the names of the job's graphs have in common. For rank0.json and
// rank1.json that is the pattern rank0.json, and the extension .json.
type jobNames struct {
	set                  *Set
	names, paths, stems  map[string]bool // of plain names; a stem is a path without its extension
	patterns, extensions map[string]bool
	stemPatterns         map[string]bool
	dirs, dirPatterns    map[string]bool // of the directories in the input that hold a graph
	models               bool            // some are SavedModels
	numbered             bool            // every name has a number in it
}

func newJobNames(s *Set) *jobNames {
	f := &jobNames{set: s, numbered: true}
	for _, set := range []*map[string]bool{
		&f.names, &f.paths, &f.stems, &f.patterns, &f.extensions, &f.stemPatterns, &f.dirs, &f.dirPatterns,
	} {
		*set = map[string]bool{}
	}
	for _, ext := range usualExtensions[s.format] {
		f.extensions[ext] = true
	}
	for _, in := range s.inputs {
		if in.format == nil {
			continue
		}
		name := in.plainName()
		path := filepath.Join(filepath.Dir(in.path), name)
		f.names[name], f.paths[path], f.stems[stem(path)] = true, true, true
		f.patterns[pattern(name)], f.stemPatterns[pattern(stem(name))] = true, true
		f.extensions[filepath.Ext(pattern(name))], f.models = true, f.models || in.model
		f.numbered = f.numbered && numbers().MatchString(name)
		for dir := filepath.Dir(in.rel); dir != "." && !f.dirs[dir]; dir = filepath.Dir(dir) {
			f.dirs[dir], f.dirPatterns[pattern(strings.ToLower(filepath.Base(dir)))] = true, true
		}
	}
	return f
}

const byName, byContent = "Its name suggests that it is a rank's file", "It looks like a rank's file"

// suspicion says why a stray may be a rank's file. It is empty for a harmless one.
func (f *jobNames) suspicion(in *input) string {
	name := in.plainName()
	ext, path := filepath.Ext(pattern(name)), filepath.Join(filepath.Dir(in.path), name)
	switch {
	case in.inXLADump(): // XLA writes dozens of files for each module
		if !in.dir && (xlaStage().MatchString(name) || f.patterns[pattern(name)]) && !f.paths[path] {
			return byName
		}
	case in.dir:
		return f.suspectDir(in)
	case in.backup, slices.Contains(companions, name):
	case f.paths[path] && in.opaque(): // a packed copy of a graph
	case f.patterns[pattern(name)], f.extensions[ext] && (in.broken() || !in.hasOtherUse(ext)):
		return byName
	case f.standsForAbsent(path) && (!isDocument(in, ext) || marked(f.set.format, in.Data)):
		return byName
	case slices.Contains(documents, ext):
	case ext == "" && in.opaque() && !in.archive(), marked(f.set.format, in.Data):
		return byContent
	}
	return ""
}

func isDocument(in *input, ext string) bool {
	return slices.Contains(documents, ext) || ext == ".txt" && !in.opaque()
}

// standsForAbsent reports whether a file is named after a graph that is not there, whatever
// a tool has added to the name. Beside rank0.json, rank2.json.dvc and rank2.tar are, and
// rank0.tar is not. Where the graphs are not numbered, so is any worker.json.gpg.
func (f *jobNames) standsForAbsent(path string) bool {
	dir, name := filepath.Split(path)
	like := false
	for start, last := name, ""; start != last && start != ""; start, last = stem(start), start {
		if f.paths[dir+start] || f.stems[dir+start] {
			return false
		}
		if ext := filepath.Ext(start); !f.numbered && start != name && ext != "" && ext != ".txt" && f.extensions[ext] {
			_, err := os.Stat(dir + start) // it may be a file that was skipped
			like = like || err != nil
		}
		like = like || f.patterns[pattern(start)] || f.stemPatterns[pattern(start)]
	}
	return like
}

// hiddenRank returns a hidden file that stands for a rank's, as .rank2.json.icloud does
// until its content is downloaded. A plain .rank2.json was hidden on purpose.
func (f *jobNames) hiddenRank(hidden []string) string {
	for _, path := range hidden {
		dir, name := filepath.Split(path)
		name = strings.ToLower(strings.TrimLeft(name, "._"))
		if f.numbered && !f.patterns[pattern(name)] && f.standsForAbsent(dir+name) {
			return path
		}
	}
	return ""
}

// hasOtherUse reports whether a file with a graph's extension is plainly something
// else. Only a few extensions say so little that it could be.
func (in *input) hasOtherUse(ext string) bool {
	if in.opaque() {
		return ext == "" && in.archive()
	}
	if ext == ".json" {
		value := bytes.TrimSpace(in.Data)
		closed := len(in.Data) == headSize || bytes.LastIndexAny(value, "}]") == len(value)-1
		return bytes.IndexAny(value, "{[") == 0 && closed
	}
	return ext == "" || ext == ".txt"
}

// graphless returns a file of a directory that is named like a rank's, but that
// holds no graph.
func (f *jobNames) graphless(strays []*input) *input {
	for _, in := range strays {
		dir := filepath.Dir(in.rel)
		if dir != "." && !f.dirs[dir] && f.dirPatterns[pattern(strings.ToLower(filepath.Base(dir)))] {
			return in
		}
	}
	return nil
}
