package graphfile

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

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
	patterns, extensions := map[string]bool{}, map[string]bool{}
	for _, in := range s.inputs {
		if in.format == nil {
			continue
		}
		if in.format != lead.format {
			return fmt.Errorf("%s is %s, but %s is %s; the files of one job must have one format",
				lead.Name, lead.format.Name, in.Name, in.format.Name)
		}
		patterns[in.pattern()], extensions[filepath.Ext(in.pattern())] = true, true
		if parent := filepath.Dir(in.rel); parent != "." {
			patterns[numbers.ReplaceAllString(filepath.Base(parent), "0")] = true
		}
	}
	var kept []*input
	var skipped []string
	for _, in := range s.inputs {
		broken := !in.dir && (in.err != nil || in.Damage != nil || len(in.Data) == 0)
		suspect := patterns[in.pattern()] || broken && extensions[filepath.Ext(in.pattern())] && !in.inXLADump() ||
			in.inXLADump() && strings.HasSuffix(in.pattern(), "after_optimizations.txt")
		switch {
		case in.format == nil && in.Listed && !suspect:
			skipped = append(skipped, text.Name(in.rel))
			continue
		case s.format.Salvages && in.err != nil:
			in.Damage = in.err
		case s.format.Salvages || in.format != nil && in.Damage == nil:
		case in.Listed && in.format == nil:
			return fmt.Errorf("%w\nIts name suggests that it is a rank's file. If it is not, move it away or name the other files", in.fault())
		default:
			return in.fault()
		}
		kept = append(kept, in)
	}
	if s.inputs = kept; len(skipped) > 0 {
		s.notes = append(s.notes, fmt.Sprintf("skipped what is not %s: %s", s.format.Name, text.List(skipped, 5)))
	}
	return nil
}

var (
	numbers = regexp.MustCompile(`\d+`)
	xlaDump = regexp.MustCompile(`^module_\d+\.`)
)

// pattern is what a file's name has in common with those of other ranks.
func (in *input) pattern() string {
	return numbers.ReplaceAllString(strings.TrimSuffix(filepath.Base(in.path), ".gz"), "0")
}

func (in *input) inXLADump() bool { return in.Listed && xlaDump.MatchString(filepath.Base(in.path)) }

// ignoreXLADrawings disowns the files that XLA dumps beside a module's text, and
// that another format might claim.
func (s *Set) ignoreXLADrawings() {
	for _, in := range s.inputs {
		if in.inXLADump() && !slices.Contains([]string{".txt", ".hlo"}, filepath.Ext(in.pattern())) {
			in.format = nil
		}
	}
}

func (s *Set) nothingToRead() error {
	var names []string
	for _, in := range s.inputs {
		if !in.Listed || len(s.inputs) == 1 && !in.dir {
			return in.fault()
		}
		names = append(names, text.Name(in.rel))
	}
	dir, hint := filepath.Dir(s.inputs[0].path), ""
	if slices.ContainsFunc(s.inputs, func(in *input) bool { return in.dir }) {
		hint = fmt.Sprintf("\nDirectories that lie beside files are not searched; if each is a rank's, pass %s/*/", text.Name(dir))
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
	for _, other := range lookalikes {
		if bytes.HasPrefix(in.Data, []byte(other.prefix)) {
			return fmt.Errorf("%s: it is %s. %s", in.Name, other.what, knownFormats())
		}
	}
	return fmt.Errorf("%s: its format is not known. %s", in.Name, knownFormats())
}

// lookalikes are files that people take for graphs.
var lookalikes = []struct{ prefix, what string }{
	{"PK\x03\x04", "a zip archive, which must be unpacked first"},
	{"\x28\xb5\x2f\xfd", "compressed with zstd, and only gzip is undone"},
	{"\xfd7zXZ\x00", "compressed with xz, and only gzip is undone"},
	{"BZh", "compressed with bzip2, and only gzip is undone"},
	{"\x1f\x8b", "gzipped twice"},
	{"```", "inside a Markdown code fence, which must be removed"},
	{"//", "text that starts with a comment, which only DOT allows"},
	{"version https://git-lfs", "a Git LFS pointer, whose file `git lfs pull` fetches"},
}

func knownFormats() string {
	var names []string
	for _, f := range formats {
		names = append(names, f.Name)
	}
	return "The formats that can be read are " + text.List(names, len(names))
}
