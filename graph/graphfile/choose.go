package graphfile

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/lockstep-sched/lockstep/internal/format/hlo"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/report"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// choose settles the format, and drops the files of a directory that are no
// part of the job. A file that may be a rank's is never dropped: without it the
// rest could pass for safe.
func (s *Set) choose() error {
	s.ignoreXLADrawings()
	first := slices.IndexFunc(s.inputs, func(in *input) bool { return in.format != nil })
	if first < 0 {
		return s.nothingToRead()
	}
	lead := s.inputs[first]
	s.format = lead.format
	for _, in := range s.inputs {
		if in.format != nil && in.format != lead.format {
			return fmt.Errorf("%s is %s, but %s is %s; the files of one job must have one format",
				lead.Name, lead.format.Name, in.Name, in.format.Name)
		}
	}
	if s.skipped == nil && !slices.ContainsFunc(s.inputs, (*input).stray) {
		return s.keep(s.inputs)
	}
	job := newJobNames(s)
	if path := job.hiddenRank(s.skipped); path != "" {
		return fmt.Errorf("%s: the file is hidden\n%s. %s", text.Name(path), byName, moveItAway)
	}
	var kept, skipped []*input
	for _, in := range s.inputs {
		why := ""
		if in.stray() {
			why = job.suspicion(in)
			if why == "" {
				skipped = append(skipped, in)
				continue
			}
		}
		// A salvaged file takes a rank, which it must not take from another.
		if why != "" && (!s.format.Salvages || !in.broken() && !job.patterns[pattern(in.plainName())]) {
			return fmt.Errorf("%w\n%s. %s", in.fault(), why, moveItAway)
		}
		kept = append(kept, in)
	}
	if in := job.graphless(skipped); in != nil {
		return fmt.Errorf("%s: the directory is named like a rank's, but holds no graph; fill it or move it away",
			text.Name(filepath.Dir(in.path)))
	}
	s.noteSkipped(skipped)
	return s.keep(kept)
}

const moveItAway = "If it is no part of the job, move it away or name the other files"

func (in *input) stray() bool { return in.format == nil && in.Listed }

// keep makes these the files of the job, if the format can read them all.
func (s *Set) keep(inputs []*input) error {
	for _, in := range inputs {
		if s.format.Salvages {
			in.Damage = cmp.Or(in.err, in.Damage)
		} else if in.format == nil || in.Damage != nil {
			return in.fault()
		}
	}
	s.inputs = inputs
	return nil
}

func (s *Set) noteSkipped(skipped []*input) {
	var names []string
	for _, in := range skipped {
		// Every dump of XLA's has dozens of other files for each module.
		if s.skipped = append(s.skipped, in.path); !in.inXLADump() || in.lacksText() {
			names = append(names, in.rel)
		}
	}
	if names != nil {
		s.notes = append(s.notes, finding.FilesSkipped{Format: s.format.Name, Files: names})
	}
}

// lacksText reports whether a file is a module that XLA dumped only as a protocol buffer.
func (in *input) lacksText() bool {
	module, isProto := strings.CutSuffix(in.path, ".hlo.pb")
	if !isProto {
		return false
	}
	_, err := os.Stat(module + ".txt")
	return err != nil
}

// ignoreXLADrawings disowns the files that XLA dumps beside a module's text, and
// that another format might claim.
func (s *Set) ignoreXLADrawings() {
	for _, in := range s.inputs {
		if in.inXLADump() && !slices.Contains([]string{".txt", ".hlo"}, filepath.Ext(in.plainName())) {
			in.format = nil
		}
	}
}

func (s *Set) nothingToRead() error {
	var names []string
	for _, in := range s.inputs {
		if !in.Listed || len(s.inputs) == 1 && !in.dir || hlo.Relative(in.Data) != "" {
			return in.fault()
		}
		names = append(names, text.Name(in.rel))
	}
	dir, hint := filepath.Dir(s.inputs[0].path), ""
	if slices.ContainsFunc(s.inputs, func(in *input) bool { return in.dir }) {
		hint = fmt.Sprintf("\nDirectories that lie beside files are not searched; if each is a rank's, pass %s/*/",
			text.Name(dir))
	}
	return fmt.Errorf("%s: found no graph among %s. %s%s", text.Name(dir), text.List(names, 5), knownFormats(), hint)
}

// fault says why a file cannot be read.
func (in *input) fault() error {
	switch {
	case in.err != nil:
		if pathErr, ok := errors.AsType[*fs.PathError](in.err); ok {
			return fmt.Errorf("%s: %w", in.Name, pathErr.Err)
		}
		return fmt.Errorf("%s: %w", in.Name, in.err)
	case in.Damage != nil:
		return fmt.Errorf("%s: %w", in.Name, in.Damage)
	case len(bytes.TrimSpace(in.Data)) == 0:
		return fmt.Errorf("%s: the file is empty", in.Name)
	}
	if form := hlo.Relative(in.Data); form != "" && !in.opaque() {
		return report.Error{Cause: finding.FormUnread{File: in.Name, Form: form}}
	}
	if other := in.lookalike(); other != nil {
		return fmt.Errorf("%s: it is %s. %s", in.Name, other.what, knownFormats())
	}
	return fmt.Errorf("%s: its format is not known. %s", in.Name, knownFormats())
}

// A lookalike is a kind of file that people take for a graph.
type lookalike struct {
	prefix, what string
	opaque       bool // it does not show what it stands for
}

const zipMagic = "PK\x03\x04"

var lookalikes = []lookalike{
	{zipMagic, "a zip archive, which must be unpacked first", true},
	{"\x28\xb5\x2f\xfd", "compressed with zstd, and only gzip is undone", true},
	{"\xfd7zXZ\x00", "compressed with xz, and only gzip is undone", true},
	{"\x5d\x00\x00", "compressed with lzma, and only gzip is undone", true},
	{"\x04\x22\x4d\x18", "compressed with lz4, and only gzip is undone", true},
	{"7z\xbc\xaf", "a 7z archive, which must be unpacked first", true},
	{"BZh", "compressed with bzip2, and only gzip is undone", true},
	{"\x1f\x8b", "gzipped twice", true},
	{"version https://git-lfs", "a Git LFS pointer, whose file `git lfs pull` fetches", true},
	{"/annex/objects/", "a git-annex pointer, whose file `git annex get` fetches", true},
	{"```", "inside a Markdown code fence, which must be removed", false},
	{"//", "text that starts with a comment, which JSON does not allow", false},
	{"/*", "text that starts with a comment, which JSON does not allow", false},
}

func (in *input) lookalike() *lookalike {
	for i, other := range lookalikes {
		if bytes.HasPrefix(in.Data, []byte(other.prefix)) {
			return &lookalikes[i]
		}
	}
	return nil
}

func knownFormats() string {
	var names []string
	for _, f := range formats {
		names = append(names, f.Name)
	}
	names = append(names, "a job's logs", "its profiler traces")
	return "The formats that can be read are " + text.List(names, len(names))
}
