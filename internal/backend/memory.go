package backend

import "fmt"

// Memory is a Buffer that the processor can address.
type Memory struct {
	Owner Job
	Rank  int
	Data  []byte
}

// Len implements Buffer.
func (m *Memory) Len() int { return len(m.Data) }

// Write implements Buffer.
func (m *Memory) Write(p []byte) error { return copyWithin(m.Data, p, len(p), len(m.Data)) }

// Read implements Buffer.
func (m *Memory) Read(p []byte) error { return copyWithin(p, m.Data, len(p), len(m.Data)) }

// Free implements Buffer.
func (m *Memory) Free() { m.Data = nil }

func copyWithin(dst, src []byte, n, size int) error {
	if n > size {
		return fmt.Errorf("cannot copy %d bytes: the buffer holds %d", n, size)
	}
	copy(dst, src)
	return nil
}
