package hlo

import (
	"bytes"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// JAX and XLA save a program in several forms, of which only HLO's text is read.

var (
	mlirText     = text.Pattern(`^(\s|(#|//).*)*(module\b|"builtin\.module"|func\.func\b|sdy\.mesh\b)`)
	mlirDialect  = text.Pattern(`\b(stablehlo|mhlo|vhlo|sdy)\.`)
	mlirBytecode = []byte("ML\xefR")
	moduleName   = text.Pattern(`^[\w.<>()-]+$`)
)

// Relative says which other form of a program a file holds, or returns "". The data may be only its start.
func Relative(data []byte) finding.ProgramForm {
	head := data[:min(len(data), 64<<10)]
	at := bytes.Index(data, mlirBytecode)
	switch {
	case at == 0, mlirText().Match(head) && mlirDialect().Match(head):
		return finding.StableHLO
	case at > 0 && bytes.Contains(data[at:min(len(data), at+32)], []byte("StableHLO_v")):
		return finding.Exported
	case startsModule(head), startsModule(firstField(head)): // a dump wraps the module in another message
		return finding.HLOProto
	}
	return ""
}

// firstField returns what follows the length of a message's field 1.
func firstField(data []byte) []byte {
	if len(data) == 0 || data[0] != byte(protowire.EncodeTag(1, protowire.BytesType)) {
		return nil
	}
	if _, n := protowire.ConsumeVarint(data[1:]); n > 0 {
		return data[1+n:]
	}
	return nil
}

// startsModule looks for the fields that an HloModuleProto starts with: its name, that of its entry, and a computation.
func startsModule(data []byte) bool {
	for field := protowire.Number(1); ; field++ {
		number, kind, n := protowire.ConsumeTag(data)
		if n < 0 || number != field || kind != protowire.BytesType {
			return false
		}
		if field == 3 {
			return true
		}
		name, size := protowire.ConsumeBytes(data[n:])
		if size < 0 || !moduleName().Match(name) {
			return false
		}
		data = data[n+size:]
	}
}
