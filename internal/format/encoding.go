package format

import (
	"bytes"
	"errors"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// An Encoding is the byte order mark that a file starts with. It is empty for plain
// UTF-8, and for a binary file.
type Encoding string

const (
	markedUTF8 Encoding = "\xef\xbb\xbf"
	utf16LE    Encoding = "\xff\xfe"
	utf16BE    Encoding = "\xfe\xff"
)

var errDamagedUTF16 = errors.New("the UTF-16 text is damaged: it holds half of a character")

// Decode returns text in UTF-8 without a byte order mark, and anything else as it is.
// It copies only UTF-16. With an error, it still returns what it made of the text.
func Decode(data []byte) ([]byte, Encoding, error) {
	if text, ok := bytes.CutPrefix(data, []byte(markedUTF8)); ok {
		return text, markedUTF8, nil
	}
	decoder := unicode.UTF16(unicode.LittleEndian, unicode.ExpectBOM).NewDecoder()
	text, err := io.ReadAll(decoder.Reader(bytes.NewReader(data)))
	if errors.Is(err, unicode.ErrMissingBOM) {
		return data, "", nil
	}
	e := Encoding(data[:len(utf16LE)])
	// The decoder puts U+FFFD in place of damage, which could make two names one.
	if err == nil && bytes.Contains(text, []byte("\ufffd")) && !bytes.Equal(e.encode(text), data) {
		err = errDamagedUTF16
	}
	return text, e, err
}

// Writer writes the mark, and returns a writer that turns UTF-8 into the encoding.
// Closing it does not close w.
func (e Encoding) Writer(w io.Writer) (io.WriteCloser, error) {
	_, err := io.WriteString(w, string(e))
	switch e {
	case utf16LE:
		return transform.NewWriter(w, unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM).NewEncoder()), err
	case utf16BE:
		return transform.NewWriter(w, unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM).NewEncoder()), err
	}
	return nopCloser{w}, err
}

type nopCloser struct{ io.Writer }

func (nopCloser) Close() error { return nil }

func (e Encoding) encode(text []byte) []byte {
	var out bytes.Buffer // which takes every write
	w, _ := e.Writer(&out)
	_, _ = w.Write(text)
	_ = w.Close()
	return out.Bytes()
}
