package pipeline

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/lockstep-sched/lockstep/graph/graphfile"
	"github.com/lockstep-sched/lockstep/internal/text"
	"github.com/lockstep-sched/lockstep/tensor"
)

// Load reads a config file in the shape that RnB uses. A step's "model" is one of
// models, or "copy" or "sleep", or else the path of a graph, from the config's folder.
// The caller may still change the result, so its limits are left for [Run] to check.
func Load(path string, models map[string]Model) (Config, error) {
	data, err := readJSON(path)
	if err != nil {
		return Config{}, err
	}
	l := loader{filepath.Dir(path), maps.Clone(builtin)}
	maps.Copy(l.models, models)
	c, err := l.config(data)
	if err != nil {
		return Config{}, fmt.Errorf("%s: %w", path, err)
	}
	return c, nil
}

type loader struct {
	dir    string
	models map[string]Model
}

func (l *loader) config(data []byte) (Config, error) {
	c := Config{Requests: 2000, QueueSize: defaultQueueSize, Slots: defaultSlots}
	var steps []json.RawMessage
	interval := 100.0
	known := fields{
		"pipeline": &steps, "requests": &c.Requests, "mean_interval_ms": &interval, "seed": &c.Seed,
		"queue_size": &c.QueueSize, "slots": &c.Slots,
		"per_gpu_queues": &c.PerGPUQueues, "stop_when_full": &c.StopWhenFull,
		"video_path_iterator": new(string), // a request is only a number
	}
	err := known.decodeAll(data)
	switch {
	case err != nil:
		return c, err
	case c.QueueSize == 0:
		return c, errors.New("queue_size: must be at least 1")
	case c.Slots == 0:
		return c, errors.New("slots: must be at least 1")
	case len(steps) > maxReplicas:
		return c, fmt.Errorf("pipeline: it may have %d stages", maxReplicas)
	}
	if c.MeanInterval, err = milliseconds("mean_interval_ms", interval); err != nil {
		return c, err
	}
	for i, step := range steps {
		if step[0] != '{' {
			return c, fmt.Errorf("pipeline[%d]: must be an object", i)
		}
		s, err := l.stage(step, c.input(i))
		if err != nil {
			return c, fmt.Errorf("pipeline[%d].%w", i, err)
		}
		c.Stages = append(c.Stages, s)
	}
	return c, nil
}

// stage returns an error that starts with the name of a field.
func (l *loader) stage(step []byte, in []Spec) (s Stage, err error) {
	var name string
	var output []json.RawMessage
	rest, err := fields{"model": &name, "name": &s.Name, "gpus": &s.GPUs, "output": &output}.decode(step)
	switch {
	case err != nil:
		return s, err
	case name == "":
		return s, errors.New("model: name a model or a graph file")
	case len(s.GPUs) == 0:
		return s, fmt.Errorf("gpus: list a GPU for each replica, or %d for the host", Host)
	}
	s.Name = cmp.Or(s.Name, name)
	for k, raw := range output {
		spec := Spec{DType: tensor.Float32}
		if raw[0] != '{' {
			return s, fmt.Errorf(`output[%d]: must be an object, as in {"dtype": "float32", "shape": [8]}`, k)
		}
		if err := (fields{"dtype": &spec.DType, "shape": &spec.Shape}).decodeAll(raw); err != nil {
			return s, fmt.Errorf("output[%d].%w", k, err)
		}
		s.Output = append(s.Output, spec)
	}
	if err := validateOutput(s.Output); err != nil { // before the next model sees it
		return s, err
	}
	model := l.models[name]
	if model == nil {
		model = l.graphModel(name)
	}
	asked := false
	err = model(&s, in, func(v any) error {
		asked = true
		return decodeParams(rest, v)
	})
	if err == nil && !asked {
		err = decodeParams(rest, &struct{}{})
	}
	if err != nil {
		return s, fmt.Errorf("model: %w", err)
	}
	return s, nil
}

func (l *loader) graphModel(name string) Model {
	return func(s *Stage, _ []Spec, params func(any) error) error {
		path := name
		if !filepath.IsAbs(path) {
			path = filepath.Join(l.dir, path)
		}
		path, err := filepath.Abs(path) // so that "-" is a file too
		if err != nil {
			return err
		}
		if _, err := os.Stat(path); errors.Is(err, os.ErrNotExist) {
			return fmt.Errorf("%q is neither a graph file nor a model; the models are %s",
				name, text.List(slices.Sorted(maps.Keys(l.models)), 20))
		}
		var p struct{ Feed, Fetch []string }
		if err := params(&p); err != nil {
			return err
		}
		set, err := graphfile.Options{SkipShapes: true}.Read(path)
		if err != nil {
			return err
		}
		s.Graph = &Graph{Graph: set.Graph(), Feed: p.Feed, Fetch: p.Fetch}
		return nil
	}
}

func milliseconds(field string, ms float64) (time.Duration, error) {
	if ms < 0 || ms > float64(maxInterval.Milliseconds()) {
		return 0, fmt.Errorf("%s: must be from 0 to a day, not %v", field, ms)
	}
	return time.Duration(ms * 1e6), nil
}
