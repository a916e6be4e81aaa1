package kvstore

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"unicode/utf8"

	"github.com/lockstep-sched/lockstep/internal/sys/atomicfile"
	"github.com/lockstep-sched/lockstep/tensor"
)

// A safetensors file is a 64-bit little-endian length, a JSON header of that
// length, and then the tensors' bytes with no gap.
const (
	metadataKey = "__metadata__"
	policiesKey = "lockstep.policies"
	handledKey  = "lockstep.handled" // the tensors that had a push handler
	maxHeader   = 100_000_000
)

var dtypeCodes = map[tensor.DType]string{
	"bool": "BOOL", "int8": "I8", "uint8": "U8", "int16": "I16", "uint16": "U16",
	"int32": "I32", "uint32": "U32", "int64": "I64", "uint64": "U64",
	"float8_e4m3fn": "F8_E4M3", "float8_e5m2": "F8_E5M2", "float16": "F16", "bfloat16": "BF16",
	"float32": "F32", "float64": "F64", "complex64": "C64",
}

type tensorHeader struct {
	DType   string       `json:"dtype"`
	Shape   tensor.Shape `json:"shape"`
	Offsets []int64      `json:"data_offsets"`
}

// A policyHeader is kept, as JSON, in the file's metadata.
type policyHeader struct {
	Sizes   []int64  `json:"sizes"`
	Tensors []string `json:"tensors"`
}

// Save writes every tensor, and its policy, to a safetensors file, whole or not
// at all. Pushes wait while the tensors are written, so the file is of one moment.
//
// Policies go in its metadata. The format has no complex128.
func (s *Store) Save(path string) error {
	return fail("save", path, atomicfile.Write(context.Background(), path, atomicfile.Options{Sync: true}, s.encode))
}

func (s *Store) encode(w io.Writer) error {
	s.mu.RLock()
	defer s.mu.RUnlock()
	// Wider types go first, which aligns every tensor for readers that map the file.
	names := slices.SortedFunc(maps.Keys(s.entries), func(a, b string) int {
		return cmp.Or(s.entries[b].data.DType().Size()-s.entries[a].data.DType().Size(), cmp.Compare(a, b))
	})
	header, policies := map[string]any{}, map[string]policyHeader{}
	offset, handled := int64(0), []string(nil)
	for _, name := range names {
		e := s.entries[name]
		code, ok := dtypeCodes[e.data.DType()]
		if !ok {
			return fmt.Errorf("tensor %q: safetensors has no type for %s", name, e.data.DType())
		}
		end := offset + int64(len(e.data.Bytes()))
		header[name], offset = tensorHeader{code, e.data.Shape(), []int64{offset, end}}, end
		if p := e.policy; p != nil {
			policies[p.name] = policyHeader{p.Sizes(), append(policies[p.name].Tensors, name)}
		}
		if e.push != nil || e.needsHandler {
			handled = append(handled, name)
		}
	}
	metadata := map[string]string{}
	if len(policies) > 0 {
		metadata[policiesKey] = asJSON(policies)
	}
	if len(handled) > 0 {
		metadata[handledKey] = asJSON(handled)
	}
	if len(metadata) > 0 {
		header[metadataKey] = metadata
	}
	text, err := json.Marshal(header)
	if err != nil {
		return err
	}
	text = append(text, bytes.Repeat([]byte{' '}, -len(text)&7)...)
	if len(text) > maxHeader {
		return fmt.Errorf("the header would be over the limit of %d bytes", maxHeader)
	}
	_, err = w.Write(append(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text...))
	for i := 0; i < len(names) && err == nil; i++ {
		_, err = w.Write(s.entries[names[i]].data.Bytes())
	}
	return err
}

// asJSON is for values of strings and integers, which always have an encoding.
func asJSON(v any) string {
	text, _ := json.Marshal(v)
	return string(text)
}

// Load adds every tensor of a safetensors file, as Add would, or adds none. One that
// was saved with a push handler takes no push until it has been given one again, since
// the default would overwrite its weights with gradients.
//
// It refuses a header over 100 MB, an unknown type, and data that is cut short, overlaps
// or has gaps. The file must be a regular, uncompressed one.
func (s *Store) Load(path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return fmt.Errorf("kvstore: load: %w", err)
	}
	if !info.Mode().IsRegular() {
		return fail("load", path, errors.New("not a regular file"))
	}
	f, err := os.Open(path)
	if err != nil {
		return fmt.Errorf("kvstore: load: %w", err)
	}
	defer f.Close()
	if info, err = f.Stat(); err != nil { // a save may have replaced it since
		return fail("load", path, err)
	}
	return fail("load", path, s.decode(bufio.NewReader(f), info.Size()))
}

// decode allocates no more for tensors than the size of the file.
func (s *Store) decode(r io.Reader, size int64) error {
	fields, size, err := readHeader(r, size)
	if err != nil {
		return err
	}
	policies, handled, err := parseMetadata(fields[metadataKey])
	if err != nil {
		return fmt.Errorf("metadata: %w", err)
	}
	delete(fields, metadataKey)
	headers := make(map[string]tensorHeader)
	names := slices.Sorted(maps.Keys(fields))
	for _, name := range names {
		var h tensorHeader
		if err := json.Unmarshal(fields[name], &h); err != nil || len(h.Offsets) != 2 {
			return fmt.Errorf("tensor %q: want a dtype, a shape and two data_offsets", name)
		}
		headers[name] = h
	}
	slices.SortStableFunc(names, func(a, b string) int {
		return slices.Compare(headers[a].Offsets, headers[b].Offsets)
	})
	tensors := make([]*tensor.Tensor, len(names))
	offset := int64(0)
	for i, name := range names {
		if tensors[i], err = readTensor(r, headers[name], offset, size); err != nil {
			return fmt.Errorf("tensor %q: %w", name, err)
		}
		offset = headers[name].Offsets[1]
	}
	if offset != size {
		return fmt.Errorf("%d bytes follow the last tensor", size-offset)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	for i, name := range names {
		if err := s.admit(name, tensors[i], policies[name]); err != nil {
			return fmt.Errorf("tensor %q: %w", name, err)
		}
	}
	for i, name := range names {
		s.put(name, tensors[i], policies[name])
	}
	for _, name := range handled {
		if e, ok := s.entries[name]; ok && e.push == nil {
			e.needsHandler = true
			s.entries[name] = e
		}
	}
	return nil
}

// readHeader also returns the size of the data after the header.
func readHeader(r io.Reader, size int64) (map[string]json.RawMessage, int64, error) {
	var length uint64
	if err := binary.Read(r, binary.LittleEndian, &length); err != nil {
		return nil, 0, fmt.Errorf("not a safetensors file: no header: %w", err)
	}
	if length > uint64(min(maxHeader, size-8)) {
		return nil, 0, fmt.Errorf(
			"not a safetensors file, or cut short: a header of %d bytes in a file of %d (the limit is %d)",
			length, size, maxHeader)
	}
	text := make([]byte, length)
	if _, err := io.ReadFull(r, text); err != nil {
		return nil, 0, err
	}
	// Package json would mend bad UTF-8, and so load a tensor under another name.
	var fields map[string]json.RawMessage
	if !utf8.Valid(text) || json.Unmarshal(text, &fields) != nil || fields == nil {
		return nil, 0, errors.New("not a safetensors file: the header is not a JSON object in UTF-8")
	}
	return fields, size - 8 - int64(length), nil
}

// parseMetadata returns each partitioned tensor's policy, and the names of the
// tensors that had a push handler.
func parseMetadata(raw json.RawMessage) (policies map[string]*Policy, handled []string, err error) {
	var metadata map[string]string
	if raw != nil {
		if err := json.Unmarshal(raw, &metadata); err != nil {
			return nil, nil, err
		}
	}
	if err := json.Unmarshal([]byte(cmp.Or(metadata[handledKey], "[]")), &handled); err != nil {
		return nil, nil, err
	}
	policies, err = parsePolicies(metadata)
	return policies, handled, err
}

func parsePolicies(metadata map[string]string) (map[string]*Policy, error) {
	var headers map[string]policyHeader
	if err := json.Unmarshal([]byte(cmp.Or(metadata[policiesKey], "{}")), &headers); err != nil {
		return nil, err
	}
	policies := make(map[string]*Policy)
	for name, h := range headers {
		p, err := NewPolicy(name, h.Sizes...)
		if err != nil {
			return nil, err
		}
		for _, t := range h.Tensors {
			if policies[t] != nil {
				return nil, fmt.Errorf("tensor %q has two policies", t)
			}
			policies[t] = p
		}
	}
	return policies, nil
}

func readTensor(r io.Reader, h tensorHeader, offset, size int64) (*tensor.Tensor, error) {
	var dtype tensor.DType
	for t, code := range dtypeCodes {
		if code == h.DType {
			dtype = t
		}
	}
	begin, end := h.Offsets[0], h.Offsets[1]
	count, known := h.Shape.Count()
	switch width := int64(dtype.Size()); {
	case width == 0:
		return nil, fmt.Errorf("unsupported type %q", h.DType)
	case begin != offset:
		return nil, fmt.Errorf("starts at byte %d of the data, not %d: tensors may neither overlap nor leave gaps",
			begin, offset)
	case end > size:
		return nil, fmt.Errorf("the file is cut short: the tensor ends at byte %d of the data, which has %d", end, size)
	case !known || end < begin || count > size/width || count*width != end-begin:
		return nil, fmt.Errorf("%s%s does not take bytes %d to %d", dtype, h.Shape, begin, end)
	}
	t, err := tensor.New(dtype, h.Shape)
	if err != nil {
		return nil, err
	}
	_, err = io.ReadFull(r, t.Bytes())
	return t, err
}
