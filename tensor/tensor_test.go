package tensor

import (
	"bytes"
	"slices"
	"testing"
)

func TestViewsShareAndClonesDoNot(t *testing.T) {
	elems := []int32{1, -2}
	a, err := FromSlice(Shape{2, 1}, elems)
	if err != nil {
		t.Fatal(err)
	}
	clone := a.Clone()
	view, _ := View[int32](a)
	view[0] = 7
	if elems[0] != 7 || a.String() != "int32[2,1]" || a.Len() != 2 {
		t.Errorf("got %v holding %v", a, elems)
	}
	if !bytes.Equal(clone.Bytes(), []byte{1, 0, 0, 0, 0xfe, 0xff, 0xff, 0xff}) {
		t.Errorf("the clone holds %v", clone.Bytes())
	}
	if _, err := View[float32](a); err == nil {
		t.Error("viewed int32 as float32")
	}
}

func TestUnalignedBytesAreCopied(t *testing.T) {
	data := alloc(5)[1:]
	copy(data, []byte{1, 0, 2, 0})
	a, err := FromBytes(BFloat16, Shape{2}, data)
	if err != nil {
		t.Fatal(err)
	}
	clear(data)
	if bits, err := View[uint16](a); !slices.Equal(bits, []uint16{1, 2}) {
		t.Errorf("got %v, %v", bits, err)
	}
}

func TestRefusals(t *testing.T) {
	for _, shape := range []Shape{nil, {-1}, {1 << 50}, {1 << 40, 1 << 40}} {
		if _, err := New(Float32, shape); err == nil {
			t.Errorf("made a tensor of shape %v", shape)
		}
	}
	if _, err := New("string", Shape{1}); err == nil {
		t.Error("made a tensor of a type with no size")
	}
	if _, err := FromSlice(Shape{3}, []float32{1}); err == nil {
		t.Error("made three elements of one")
	}
}
