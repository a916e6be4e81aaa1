package pipeline

import (
	"context"
	"errors"
	"time"
)

// A Model makes a stage of a config file's step. It gets s with the step's name,
// GPUs and output filled in, and sets at least Do or Graph. in describes what the
// stage reads. params decodes the step's other keys into a struct, as package json
// does, and refuses those that the struct lacks.
//
// A Model should only check and describe; costly work belongs in [Stage.Setup].
type Model func(s *Stage, in []Spec, params func(any) error) error

var builtin = map[string]Model{"copy": copyModel, "sleep": sleepModel}

// copyModel passes its input on, to the replica's own GPU.
func copyModel(s *Stage, in []Spec, _ func(any) error) error {
	switch {
	case len(in) == 0:
		return errors.New("copy needs a stage before it that has output")
	case len(s.Output) > 0:
		return errors.New("copy takes no output, since that is its input")
	}
	s.Output = in
	s.Do = func(_ context.Context, c *Call) error {
		for k, from := range c.In {
			if err := transfer(c.Out[k], from, &c.scratch); err != nil {
				return err
			}
		}
		return nil
	}
	return nil
}

func transfer(to, from Buffer, scratch *[]byte) error {
	switch {
	case from.Host != nil:
		return to.Write(from.Host.Bytes())
	case to.Host != nil:
		return from.Read(to.Host.Bytes())
	case len(*scratch) < from.Len():
		*scratch = make([]byte, from.Len())
	}
	data := (*scratch)[:from.Len()]
	if err := from.Read(data); err != nil {
		return err
	}
	return to.Write(data)
}

// sleepModel takes a set time, and leaves its output as it finds it.
func sleepModel(s *Stage, _ []Spec, params func(any) error) error {
	var p struct {
		MS *float64 `json:"ms"`
	}
	if err := params(&p); err != nil {
		return err
	}
	if p.MS == nil {
		return errors.New("ms: sleep needs a time in milliseconds")
	}
	d, err := milliseconds("ms", *p.MS)
	s.Do = func(ctx context.Context, c *Call) error {
		if c.timer == nil {
			c.timer = time.NewTimer(0)
		}
		sleepUntil(ctx, c.timer, time.Now().Add(d))
		return ctx.Err()
	}
	return err
}
