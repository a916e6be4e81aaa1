package meet

import (
	"encoding/json"
	"errors"

	"github.com/lockstep-sched/lockstep/internal/report"
)

// encodeFailure lets an error keep its advice on the way to another rank.
func encodeFailure(err error) []byte {
	data, _ := json.Marshal(report.Relay(err)) // strings always encode
	return data
}

func decodeFailure(data []byte) error {
	var relayed report.Relayed
	if json.Unmarshal(data, &relayed) != nil {
		return errors.New("its error was damaged on the way")
	}
	return relayed
}
