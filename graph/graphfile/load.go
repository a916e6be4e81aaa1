package graphfile

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/sys/pages"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// maxSize bounds a file, before and after gunzip. Only tests change it.
var maxSize int64 = 2 << 30

var (
	errOverLimit = errors.New("it holds more than the limit")
	errTooLarge  = fmt.Errorf("%w of 2 GiB", errOverLimit)
)

// load reads and decodes the inputs in parallel. Each keeps its own error, since
// what that means depends on the others.
func (o Options) load(inputs []*input) {
	var (
		group errgroup.Group
		mu    sync.Mutex
		done  int
	)
	procs := runtime.GOMAXPROCS(0)
	workers := max(procs, 8) // enough to hide a network's delay
	group.SetLimit(workers)
	l := loader{stdin: o.Stdin, spare: make(chan []byte, workers), parsing: make(chan struct{}, procs)}
	common := new(sync.Map)
	for _, in := range inputs {
		in.Common = common
		group.Go(func() error {
			l.load(in)
			if o.Progress != nil {
				mu.Lock()
				defer mu.Unlock()
				done++
				o.Progress(done, 2*len(inputs))
			}
			return nil
		})
	}
	_ = group.Wait()
}

// A loader is what the goroutines that load files share.
type loader struct {
	stdin   io.Reader
	spare   chan []byte   // the buffers of files that have been parsed
	parsing chan struct{} // holds a token for each file that is being parsed
}

func (l loader) load(in *input) {
	var raw []byte
	switch {
	case in.err != nil:
	case in.stdin:
		raw, in.err = in.readStream(cmp.Or(l.stdin, io.Reader(os.Stdin)))
	case !in.putOffFile():
		raw, in.err = in.readFile(l.buffer)
	}
	if in.err == nil && !in.unread {
		in.decode(raw)
	}
	if in.stray() { // a stray may be large, and only its start is of use
		in.Data, in.gzipped = bytes.Clone(in.Data[:min(len(in.Data), headSize)]), nil
	}
	if in.format != nil && in.format.Parse != nil && !in.inXLADump() { // which may yet be taken for a stray
		l.parsing <- struct{}{}
		in.Parsed = in.format.Parse(&in.File)
		<-l.parsing
		in.Data, in.gzipped = nil, nil
		select {
		case l.spare <- raw:
		default:
		}
	}
}

// buffer returns memory for a file's content.
func (l loader) buffer(size int) []byte {
	select {
	case spare := <-l.spare:
		if cap(spare) >= size {
			return spare[:size]
		}
	default:
	}
	data := pages.Uncleared(size + min(size/16, 1<<20))[:size] // the next rank's file may be a little larger
	pages.UseHuge(data)
	return data
}

func (in *input) readFile(buffer func(size int) []byte) ([]byte, error) {
	f, err := os.Open(in.path)
	if err != nil {
		return nil, err
	}
	defer func() {
		if in.pipe == nil {
			f.Close()
		} else {
			in.opened = f
		}
	}()
	info, err := f.Stat()
	switch {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return in.readStream(f)
	case info.Size() == 0:
		return readAll(f)
	case info.Size() > maxSize:
		return nil, errTooLarge
	}
	// Most of the time goes to faulting in fresh pages, which cores can share.
	const piece = 2 << 20
	data := buffer(int(info.Size()))
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for start := 0; start < len(data); start += piece {
		group.Go(func() error {
			_, err := f.ReadAt(data[start:min(start+piece, len(data))], int64(start))
			return err
		})
	}
	err = group.Wait()
	if errors.Is(err, io.EOF) {
		err = errors.New("it shrank while it was being read")
	}
	return data, err
}

func readAll(r io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxSize+1))
	if int64(len(data)) > maxSize {
		return nil, errTooLarge
	}
	return data, err
}

// decode undoes compression and encoding, and detects the format.
func (in *input) decode(data []byte) {
	if int64(len(data)) > maxSize {
		in.err = errTooLarge
		return
	}
	if isGzip(data) {
		in.gzipped = data
		data, in.Damage = gunzip(data)
		if errors.Is(in.Damage, errOverLimit) {
			in.err, in.Damage = in.Damage, nil
			return
		}
	}
	var err error
	in.Data, in.encoding, err = format.Decode(data)
	in.Damage = cmp.Or(in.Damage, err)
	if in.encoding == "" && unmarkedUTF16().Match(in.Data[:min(len(in.Data), 16)]) {
		// The file is refused. Its ASCII shows whether it is a rank's, which must not be skipped.
		in.Data, in.Damage = bytes.ReplaceAll(in.Data, []byte{0}, nil), errUnmarkedUTF16
	}
	in.format = detect(in.Data)
}

// unmarkedUTF16 matches the eight ASCII characters with which every text format starts.
var unmarkedUTF16 = text.Pattern(`^(\x00[\s -~]){8}|^([\s -~]\x00){8}`)

var errUnmarkedUTF16 = errors.New("it is UTF-16 without a byte order mark; save it with one, or as UTF-8")
