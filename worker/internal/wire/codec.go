package wire

import (
	"google.golang.org/grpc/encoding"
	protocodec "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

// Codec returns the usual codec, except that it answers RecvTensor straight from
// the tensor's memory, which must never change.
func Codec() encoding.CodecV2 { return codec{encoding.GetCodecV2(protocodec.Name)} }

type codec struct{ encoding.CodecV2 }

func (c codec) Marshal(v any) (mem.BufferSlice, error) {
	response, _ := v.(*RecvTensorResponse)
	t := response.GetTensor()
	if len(t.GetContent()) == 0 {
		return c.CodecV2.Marshal(v)
	}
	inner, err := proto.Marshal(&Tensor{Dtype: t.Dtype, Shape: t.Shape})
	if err != nil {
		return nil, err
	}
	const tensorField, contentField = 1, 4
	inner = appendHeader(inner, contentField, len(t.Content))
	head := append(appendHeader(nil, tensorField, len(inner)+len(t.Content)), inner...)
	return mem.BufferSlice{mem.SliceBuffer(head), mem.SliceBuffer(t.Content)}, nil
}

func appendHeader(b []byte, field protowire.Number, size int) []byte {
	return protowire.AppendVarint(protowire.AppendTag(b, field, protowire.BytesType), uint64(size))
}
