package graphfile

import (
	"bufio"
	"cmp"
	"compress/gzip"
	"fmt"
	"io"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
)

// Rewrite writes one of the [Set.Files] with its part of a patch spliced in. The
// file keeps its compression, its encoding and every byte that need not change.
// To write many files, [Set.Save] is quicker.
func (s *Set) Rewrite(w io.Writer, file int, p graph.Patch) error {
	if file < 0 || file >= len(s.inputs) {
		return fmt.Errorf("there is no file %d among %d", file, len(s.inputs))
	}
	edits, err := s.edits(p)
	if err != nil {
		return err
	}
	return s.inputs[file].writeBuffered(w, edits[file])
}

// RewriteEach is [Set.Rewrite] for every file, to the writer that to returns for it.
func (s *Set) RewriteEach(to func(file int) io.Writer, p graph.Patch) error {
	edits, err := s.edits(p)
	for i := 0; i < len(s.inputs) && err == nil; i++ {
		err = s.inputs[i].writeBuffered(to(i), edits[i])
	}
	return err
}

// edits returns each file's edits, checked, so that only I/O can fail later.
func (s *Set) edits(p graph.Patch) ([][]format.Edit, error) {
	if s.doc.Edits == nil {
		return nil, fmt.Errorf("%s: %s cannot hold added edges, so it can be verified but not rewritten",
			s.inputs[0].Name, s.format.Name)
	}
	for _, e := range p {
		if n := uint(s.Graph().Len()); uint(e.From) >= n || uint(e.To) >= n {
			return nil, fmt.Errorf("edge %d -> %d: the graph has only %d nodes", e.From, e.To, n)
		}
	}
	edits, err := s.doc.Edits(p)
	if err != nil {
		return nil, err
	}
	if len(edits) != len(s.inputs) {
		return nil, fmt.Errorf("internal error: edits for %d files of %d", len(edits), len(s.inputs))
	}
	for i, in := range s.inputs {
		if in.Damage != nil {
			return nil, fmt.Errorf("%s cannot be rewritten: %w", in.Name, in.Damage)
		}
		done := 0
		for _, e := range edits[i] {
			if e.Start < done || e.End < e.Start || e.End > len(in.Data) {
				return nil, fmt.Errorf("%s: internal error: an edit of bytes %d to %d is out of order",
					in.Name, e.Start, e.End)
			}
			done = e.End
		}
	}
	return edits, nil
}

// writeBuffered writes a file as it came, to a writer that may have no buffer.
func (in *input) writeBuffered(w io.Writer, edits []format.Edit) error {
	buffered := bufio.NewWriterSize(w, min(len(in.Data), 256<<10))
	if err := in.write(buffered, edits, in.gzipped != nil); err != nil {
		return err
	}
	return buffered.Flush()
}

func (in *input) write(w io.Writer, edits []format.Edit, compress bool) error {
	switch {
	case !compress:
		return in.splice(w, edits)
	case len(edits) == 0 && in.gzipped != nil:
		_, err := w.Write(in.gzipped)
		return err
	}
	z := gzip.NewWriter(w) // its header has no name or time, so equal inputs give equal bytes
	if err := in.splice(z, edits); err != nil {
		return err
	}
	return z.Close()
}

func (in *input) splice(dst io.Writer, edits []format.Edit) error {
	w, err := in.encoding.Writer(dst)
	if err != nil {
		return err
	}
	done := 0
	for _, e := range edits {
		if _, err := w.Write(in.Data[done:e.Start]); err != nil {
			return err
		}
		if _, err := w.Write(e.Text); err != nil {
			return err
		}
		done = e.End
	}
	_, err = w.Write(in.Data[done:])
	return cmp.Or(err, w.Close())
}
