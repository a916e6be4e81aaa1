package meet

import (
	"encoding/json"
	"errors"

	"github.com/lockstep-sched/lockstep/internal/report"
)

// EncodeFailure lets an error keep its code, evidence and advice on the way to another rank.
func EncodeFailure(err error) []byte {
	data, _ := json.Marshal(report.Relay(err)) // evidence is made for JSON
	return data
}

// DecodeFailure returns the error that EncodeFailure was given.
func DecodeFailure(data []byte) error {
	var relayed report.Relayed
	if json.Unmarshal(data, &relayed) != nil {
		return errors.New("its error was damaged on the way")
	}
	return relayed
}
