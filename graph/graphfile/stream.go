package graphfile

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/format/kineto"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// A log may be far larger than memory. So a large input whose start shows it to be no graph is not
// loaded: it keeps only that start, and is streamed later if the job has no graph.

// leastStreamed is the size up to which a file is loaded, whatever it is.
const leastStreamed = 256 << 10

// IsStreamed reports whether reading a file takes little memory however large it is, as for a log.
func IsStreamed(path string) bool {
	in := newInput(path, "")
	return in.putOffFile() && !kineto.Sniff(in.Data)
}

// putOffFile looks at the start of a large regular file, and reports whether it should not be loaded.
func (in *input) putOffFile() bool {
	if info, err := os.Stat(in.path); err != nil || !info.Mode().IsRegular() || info.Size() <= leastStreamed {
		return false
	}
	f, err := os.Open(in.path)
	if err != nil {
		return false
	}
	defer f.Close()
	start := make([]byte, headSize)
	n, _ := io.ReadFull(f, start)
	return in.putOff(start[:n])
}

// readStream is readAll for a pipe, unless that is put off. Then the pipe stays open.
func (in *input) readStream(r io.Reader) ([]byte, error) {
	buffered := bufio.NewReaderSize(r, leastStreamed)
	start, err := buffered.Peek(leastStreamed)
	switch {
	case errors.Is(err, io.EOF):
		return start, nil
	case err != nil:
		return nil, err
	case in.putOff(start):
		in.pipe = buffered
		return nil, nil
	}
	return readAll(buffered)
}

func closePipes(inputs []*input) {
	for _, in := range inputs {
		if in.opened != nil {
			in.opened.Close()
		}
	}
}

// putOff takes the first bytes of an input.
func (in *input) putOff(start []byte) bool {
	if isGzip(start) {
		start, _, _ = inflate(start, headSize, headSize)
	}
	start, _, _ = format.Decode(start[:min(len(start), headSize)])
	if detect(start) != nil || !kineto.Sniff(start) && mayStartGraph(start) && !in.namedLikeLog() {
		return false
	}
	in.Data, in.unread = bytes.Clone(start), true
	return true
}

// preamble matches the space and comments with which a graph's text may start.
var preamble = text.Pattern(`^(\s|(#|//).*)*`)

// mayStartGraph reports whether a file may show its format only further on.
func mayStartGraph(start []byte) bool {
	rest := start[len(preamble().Find(start)):]
	line, _, _ := bytes.Cut(rest, []byte{'\n'})
	oneObject := bytes.HasPrefix(line, []byte("{")) && !bytes.HasSuffix(bytes.TrimSpace(line), []byte("}"))
	return len(line) == len(rest) || bytes.IndexByte(start, 0) >= 0 || bytes.HasPrefix(line, []byte("/*")) || oneObject
}

func (in *input) namedLikeLog() bool {
	name := wrappers().ReplaceAllString(strings.ToLower(in.Name), "")
	name = strings.TrimRight(name, ".0123456789") // as in train.log.1
	return slices.Contains([]string{".log", ".out", ".err", ".stdout", ".stderr"}, filepath.Ext(name))
}

// stream gives use the whole content of an input that is no graph, gunzipped and in UTF-8.
func (in *input) stream(use func(io.Reader) error) error {
	r := in.pipe
	switch {
	case r != nil:
	case in.unread || in.Listed: // only its start was kept
		f, err := os.Open(in.path)
		if err != nil {
			return err
		}
		defer f.Close()
		r = f
	default:
		if err := use(bytes.NewReader(in.Data)); err != nil {
			return err
		}
		return in.Damage
	}
	buffered := bufio.NewReader(r)
	if start, _ := buffered.Peek(2); isGzip(start) {
		unzipped, err := gzip.NewReader(buffered)
		if err != nil {
			return err
		}
		buffered = bufio.NewReader(gunzipped{unzipped})
	}
	start, _ := buffered.Peek(4)
	if _, encoding, _ := format.Decode(start); encoding != "" {
		return use(transform.NewReader(buffered, unicode.BOMOverride(transform.Nop)))
	}
	return use(buffered)
}

// gunzipped tells a gzip stream that is cut short from text that ends.
type gunzipped struct{ io.Reader }

func (g gunzipped) Read(p []byte) (int, error) {
	n, err := g.Reader.Read(p)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = format.ErrTruncated
	}
	return n, err
}
