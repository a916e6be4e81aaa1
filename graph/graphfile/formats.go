package graphfile

import (
	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/format/chakra"
	"github.com/lockstep-sched/lockstep/internal/format/dot"
	"github.com/lockstep-sched/lockstep/internal/format/flight"
	"github.com/lockstep-sched/lockstep/internal/format/hlo"
	"github.com/lockstep-sched/lockstep/internal/format/lockjson"
	"github.com/lockstep-sched/lockstep/internal/format/tf"
)

// formats is tried in order, so those with a signature go before the binary
// ones that must be guessed at.
var formats = []*format.Format{
	&lockjson.Format,
	&dot.Format,
	&hlo.Format,
	&flight.Format,
	&tf.Format,
	&chakra.Format,
}

// detect returns the format of a file's content, or nil.
func detect(data []byte) *format.Format {
	if len(data) == 0 {
		return nil
	}
	for _, f := range formats {
		if f.Sniff(data) {
			return f
		}
	}
	return nil
}
