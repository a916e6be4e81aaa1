package meet

import (
	"bytes"
	"compress/gzip"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"sync"
)

// version is that of every message. Users store summaries, so a build that changes it
// must still read those of earlier versions.
const version = 1

// MaxBytes bounds a message before it is compressed.
const MaxBytes = 1 << 30

var errTooLarge = fmt.Errorf("it is larger than %d GiB, the most that ranks send each other", MaxBytes>>30)

// A compressor's tables take longer to make than a small message to compress.
var compressors = sync.Pool{New: func() any {
	z, _ := gzip.NewWriterLevel(nil, gzip.BestSpeed) // the level is valid
	return z
}}

// Encode returns a message that says its kind and version.
func Encode(kind string, v any) ([]byte, error) {
	var raw, out bytes.Buffer
	if err := gob.NewEncoder(&raw).Encode(v); err != nil {
		return nil, err
	}
	if raw.Len() > MaxBytes {
		return nil, errTooLarge
	}
	fmt.Fprintf(&out, "lockstep %s %d\n", kind, version)
	z := compressors.Get().(*gzip.Writer)
	defer compressors.Put(z)
	z.Reset(&out)
	_, _ = z.Write(raw.Bytes()) // Close reports it
	err := z.Close()
	return out.Bytes(), err
}

// Decode is the inverse of Encode.
func Decode(kind string, data []byte, v any) error {
	header, body, _ := bytes.Cut(data, []byte("\n"))
	theirs, ok := bytes.CutPrefix(header, []byte("lockstep "+kind+" "))
	if !ok {
		return fmt.Errorf("it is no lockstep %s", kind)
	}
	if string(theirs) != fmt.Sprint(version) {
		return fmt.Errorf("it is a %s of version %.8q, and this build reads version %d; run one build on every rank",
			kind, theirs, version)
	}
	z, err := gzip.NewReader(bytes.NewReader(body))
	if err == nil {
		// Reading to the end checks the sum.
		body, err = io.ReadAll(io.LimitReader(z, MaxBytes+1))
		if len(body) > MaxBytes {
			return errTooLarge
		}
	}
	if err == nil {
		err = gob.NewDecoder(bytes.NewReader(body)).Decode(v)
	}
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	if err != nil {
		return fmt.Errorf("the %s is damaged: %w", kind, err)
	}
	return nil
}
