package graphfile

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/sys/atomicfile"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// Save writes the set with a patch spliced in, whole or not at all, and returns
// notes for the user.
//
// One file gives a file, which is gzipped if the path ends in .gz, and is not if
// only the input's name does. Several files, or a directory, give a directory
// with the same names; what else it holds is left alone. A SavedModel keeps its
// variables and assets, but loses a fingerprint that the patch makes stale.
//
// A file that is replaced keeps its owner and permissions. If the context ends
// before the first is replaced, nothing changes; after that, Save finishes. It
// catches no signal, so for Ctrl-C to leave all or none, pass it a context from
// [os/signal.NotifyContext].
func (s *Set) Save(ctx context.Context, path string, p graph.Patch) (notes []string, err error) {
	if path == "" {
		return nil, errors.New("the output has no name")
	}
	edits, err := s.edits(p)
	if err != nil {
		return nil, err
	}
	var out output
	if !s.tree {
		in := s.inputs[0]
		compress := isGzipName(path) || in.gzipped != nil && !isGzipName(in.Name)
		out.add(in, path, edits[0], compress)
		return out.commit(ctx, in.path != "" && realPath(path) == realPath(in.path))
	}
	inPlace := false
	for i, in := range s.inputs {
		target := filepath.Join(path, in.rel)
		out.dirs = append(out.dirs, filepath.Dir(target))
		out.add(in, target, edits[i], in.gzipped != nil)
		if realPath(target) == realPath(in.path) {
			inPlace = true
		} else if in.model {
			if err := out.addModel(filepath.Dir(in.path), target); err != nil {
				return nil, err
			}
		}
	}
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		return out.create(ctx, path)
	}
	return out.commit(ctx, inPlace)
}

// SaveInPlace replaces the files that a patch changes, all or none, and returns
// notes for the user. It treats the context, owners and a SavedModel's fingerprint
// as [Set.Save] does.
func (s *Set) SaveInPlace(ctx context.Context, p graph.Patch) (notes []string, err error) {
	edits, err := s.edits(p)
	if err != nil {
		return nil, err
	}
	var out output
	for i, in := range s.inputs {
		if info, err := os.Stat(in.path); err != nil || !info.Mode().IsRegular() {
			return nil, fmt.Errorf("%s cannot be rewritten in place, since it is not a file", in.Name)
		}
		if len(edits[i]) > 0 {
			out.add(in, in.path, edits[i], in.gzipped != nil)
		}
	}
	return out.commit(ctx, true)
}

func isGzipName(name string) bool { return strings.EqualFold(filepath.Ext(name), ".gz") }

// fingerprint is the file in which a SavedModel keeps hashes of its graph.
const fingerprint = "fingerprint.pb"

// An output is all that one save does.
type output struct {
	dirs    []string
	files   []atomicfile.File
	stale   []string // fingerprints that must not lie beside the new graphs
	dropped bool
}

func (o *output) add(in *input, path string, edits []format.Edit, compress bool) {
	o.files = append(o.files, atomicfile.File{Path: path, Write: func(w io.Writer) error {
		return in.write(w, edits, compress)
	}})
	if len(edits) > 0 && slices.Contains(format.SavedModelFiles, filepath.Base(path)) {
		o.stale = append(o.stale, filepath.Join(filepath.Dir(path), fingerprint))
	}
}

// addModel copies all of a SavedModel but its graph, which goes to target.
func (o *output) addModel(from, target string) error {
	to := filepath.Dir(target)
	if rel, err := filepath.Rel(realPath(from), realPath(to)); err == nil && filepath.IsLocal(rel) {
		return fmt.Errorf("%s: the output lies inside the SavedModel %s", text.Name(to), text.Name(from))
	}
	if old := savedModel(to, ""); old != nil && filepath.Base(old.path) != filepath.Base(target) {
		return fmt.Errorf("%s is in the way: a SavedModel has one graph, and the new one is %s",
			old.Name, filepath.Base(target))
	}
	if _, err := os.Stat(filepath.Join(from, fingerprint)); err != nil {
		o.stale = append(o.stale, filepath.Join(to, fingerprint)) // an earlier model's
	}
	return o.addCopy(from, to, filepath.Base(target), nil)
}

// addCopy copies a directory but for one name. It follows links, which might not
// hold from the new place.
func (o *output) addCopy(from, to, except string, parents []fs.FileInfo) error {
	entries, err := os.ReadDir(from)
	if err != nil {
		return named(from, err)
	}
	o.dirs = append(o.dirs, to)
	for _, e := range entries {
		src, dst := filepath.Join(from, e.Name()), filepath.Join(to, e.Name())
		info, err := os.Stat(src)
		switch {
		case err != nil:
			return named(src, err)
		case e.Name() == except:
		case e.Name() == fingerprint && slices.Contains(o.stale, dst):
			o.dropped = true
		case info.Mode().IsRegular():
			o.files = append(o.files, atomicfile.File{Path: dst, Write: func(w io.Writer) error {
				return copyFile(w, src)
			}})
		case !info.IsDir():
			return named(src, errors.New("it is not a regular file, so it cannot be copied"))
		case slices.ContainsFunc(parents, func(p fs.FileInfo) bool { return os.SameFile(p, info) }):
			return named(src, errors.New("it links to a directory that holds it"))
		default:
			if err := o.addCopy(src, dst, "", append(parents, info)); err != nil {
				return err
			}
		}
	}
	return nil
}

func copyFile(w io.Writer, path string) error {
	f, err := os.Open(path)
	if err != nil {
		return named(path, err)
	}
	defer f.Close()
	_, err = io.Copy(w, f)
	return err
}

// create writes a new directory, which appears only once it is complete.
func (o *output) create(ctx context.Context, root string) (notes []string, err error) {
	err = atomicfile.WriteDir(ctx, root, func(temp string) error {
		move := func(path *string) {
			rel, _ := filepath.Rel(root, *path) // every path was joined to root
			*path = filepath.Join(temp, rel)
		}
		for i := range o.dirs {
			move(&o.dirs[i])
		}
		for i := range o.files {
			move(&o.files[i].Path)
		}
		o.stale = nil
		notes, err = o.commit(ctx, false)
		return err
	})
	if err != nil {
		return nil, err
	}
	return notes, nil
}

// commit writes all of the files or none. Sync guards files that replace their input.
func (o *output) commit(ctx context.Context, sync bool) (notes []string, err error) {
	var made []string
	for _, dir := range o.dirs {
		if made, err = makeDir(dir, made); err != nil {
			break
		}
	}
	if err == nil {
		err = atomicfile.WriteFiles(ctx, o.files, atomicfile.Options{Sync: sync})
	}
	if err != nil {
		for _, dir := range slices.Backward(made) {
			_ = os.Remove(dir)
		}
		return nil, err
	}
	return word(o.removeStale()), nil
}

// removeStale removes the fingerprints of the graphs that were replaced.
func (o *output) removeStale() (notes []finding.Cause) {
	for _, path := range o.stale {
		if err := os.Remove(path); err == nil {
			o.dropped = true
		} else if !errors.Is(err, fs.ErrNotExist) {
			notes = append(notes, finding.FingerprintStale{Err: named(path, err)})
		}
	}
	if o.dropped {
		notes = append(notes, finding.FingerprintDropped{File: fingerprint})
	}
	return notes
}

// makeDir is os.MkdirAll, but adds the directories that it makes to a list.
func makeDir(dir string, made []string) ([]string, error) {
	info, err := os.Stat(dir)
	if err == nil && !info.IsDir() {
		return made, named(dir, errors.New("it is a file, but the output is a directory"))
	}
	if errors.Is(err, fs.ErrNotExist) && filepath.Dir(dir) != dir {
		if made, err = makeDir(filepath.Dir(dir), made); err != nil {
			return made, err
		}
		if err = os.Mkdir(dir, 0o777); err == nil {
			made = append(made, dir)
		}
	}
	if err != nil {
		return made, named(dir, err)
	}
	return made, nil
}
