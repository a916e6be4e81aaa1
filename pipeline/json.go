package pipeline

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"

	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/format/jsonscan"
	"github.com/lockstep-sched/lockstep/internal/text"
)

const maxConfigBytes = 1 << 20

// readJSON returns the valid JSON in a file that may be gzipped or in UTF-16.
func readJSON(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxConfigBytes+1))
	if err != nil {
		return nil, err
	}
	if z, notGzip := gzip.NewReader(bytes.NewReader(data)); notGzip == nil {
		if data, err = io.ReadAll(io.LimitReader(z, maxConfigBytes+1)); err != nil {
			return nil, fmt.Errorf("%s: the gzip stream is damaged: %w", path, err)
		}
	}
	if len(data) > maxConfigBytes {
		return nil, fmt.Errorf("%s: a config may hold %d MiB", path, maxConfigBytes>>20)
	}
	if data, _, err = format.Decode(data); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	var syntax *json.SyntaxError
	if errors.As(json.Unmarshal(data, new(json.RawMessage)), &syntax) {
		return nil, fmt.Errorf("%s:%d: %w", path, 1+bytes.Count(data[:max(syntax.Offset-1, 0)], []byte("\n")), syntax)
	}
	return data, nil
}

// fields says where the value of each known key goes. Unlike package json it
// matches keys exactly, and refuses repeats and nulls, which would lose a setting.
type fields map[string]any

// decode reads an object, and returns the members that are not known.
func (f fields) decode(object []byte) (rest map[string]json.RawMessage, err error) {
	s := jsonscan.Scanner{Data: object}
	if s.Peek() != '{' {
		return nil, errors.New(`a config is an object, as in {"pipeline": [...]}`)
	}
	rest = map[string]json.RawMessage{}
	for key := range s.Members() {
		s.Peek()
		start := s.Pos
		s.Skip()
		if _, err := s.Err(); err != nil {
			return nil, fmt.Errorf("%s: %w", text.Name(key), err)
		}
		if rest[key] != nil {
			return nil, fmt.Errorf("%s: it is given twice", text.Name(key))
		}
		rest[key] = object[start:s.Pos]
	}
	for _, key := range slices.Sorted(maps.Keys(f)) {
		raw := rest[key]
		if raw == nil {
			continue
		}
		delete(rest, key)
		// Without strings, the word can only be a null.
		null := bytes.Contains(raw, []byte("null")) && !bytes.ContainsRune(raw, '"')
		if null || json.Unmarshal(raw, f[key]) != nil {
			return nil, fmt.Errorf("%s: must be %s", key, describe(reflect.TypeOf(f[key])))
		}
	}
	return rest, nil
}

// decodeAll refuses the members that are not known.
func (f fields) decodeAll(object []byte) error {
	rest, err := f.decode(object)
	if err != nil || len(rest) == 0 {
		return err
	}
	key, known := slices.Min(slices.Collect(maps.Keys(rest))), slices.Sorted(maps.Keys(f))
	if i := text.Nearest(key, known); i >= 0 {
		return fmt.Errorf("%s: there is no such field (did you mean %s?)", text.Name(key), known[i])
	}
	return fmt.Errorf("%s: there is no such field; there are %s", text.Name(key), text.List(known, len(known)))
}

func decodeParams(params map[string]json.RawMessage, v any) error {
	data, err := json.Marshal(params)
	if err != nil {
		return err
	}
	dec := json.NewDecoder(bytes.NewReader(data))
	dec.DisallowUnknownFields()
	var wrong *json.UnmarshalTypeError
	switch err := dec.Decode(v); {
	case errors.As(err, &wrong):
		return fmt.Errorf("%s: must be %s", wrong.Field, describe(wrong.Type))
	case err != nil:
		return errors.New(strings.TrimPrefix(err.Error(), "json: "))
	}
	return nil
}

// describe words a type for someone who writes JSON.
func describe(t reflect.Type) string {
	switch zero := reflect.Zero(t); {
	case t.Kind() == reflect.Pointer:
		return describe(t.Elem())
	case t == reflect.TypeFor[json.RawMessage](), t.Kind() == reflect.Struct, t.Kind() == reflect.Map:
		return "an object"
	case t.Kind() == reflect.Slice:
		return "a list in which each is " + describe(t.Elem())
	case t.Kind() == reflect.Bool:
		return "true or false"
	case zero.CanInt():
		return "a whole number"
	case zero.CanUint():
		return "a whole number, not negative"
	case zero.CanFloat():
		return "a number"
	}
	return "a " + t.Kind().String()
}
