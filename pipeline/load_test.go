package pipeline

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
	"unicode/utf16"
)

var graphs = map[string]string{
	"sum.json": `{"lockstep": 1, "groups": {"world": [0, 1]}, "nodes": [
		{"name": "x", "op": "Input"}, {"name": "y", "op": "Look", "inputs": ["x"]},
		{"name": "sum", "op": "allreduce", "inputs": ["y"], "group": "world", "reduce": "sum"}]}`,
	"racy.json": `{"lockstep": 1, "groups": {"world": [0, 1]}, "ranks": [
		{"rank": 0, "nodes": [{"name": "a", "op": "allreduce", "group": "world"},
			{"name": "b", "op": "allreduce", "group": "world"}]},
		{"rank": 1, "nodes": [{"name": "b", "op": "allreduce", "group": "world"},
			{"name": "a", "op": "allreduce", "group": "world"}]}]}`,
}

// save writes a config next to the graphs.
func save(t *testing.T, config string) string {
	t.Helper()
	dir := t.TempDir()
	write := func(name, content string) {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for name, content := range graphs {
		write(name, content)
	}
	write("config.json", config)
	return filepath.Join(dir, "config.json")
}

func load(t *testing.T, config string) Config {
	t.Helper()
	c, err := Load(save(t, config), nil)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestReplicasMayBeAddedAfterLoading(t *testing.T) {
	c := load(t, `{"pipeline": [{"model": "sleep", "ms": 0, "gpus": [-1], "output": [{"shape": [4]}]},
		{"model": "copy", "gpus": [-1]}]}`)
	c.Requests, c.MeanInterval, c.Stages[1].GPUs = 2, 0, []int{Host, Host}
	var both sync.WaitGroup // so that each replica takes a request
	both.Add(2)
	do := c.Stages[1].Do
	c.Stages[1].Do = func(ctx context.Context, call *Call) error {
		both.Done()
		both.Wait()
		return do(ctx, call)
	}
	if _, err := Run(t.Context(), c); err != nil {
		t.Fatal(err)
	}
}

func TestBadConfigs(t *testing.T) {
	const source = `{"model": "sleep", "ms": 0, "gpus": [-1], "output": [{"shape": [4]}]}`
	top := func(field string) string { return `{` + field + `, "pipeline": [` + source + `, ` + source + `]}` }
	second := func(fields string) string { return `{"requests": 1, "pipeline": [` + source + `, {` + fields + `}]}` }
	sleep := func(fields string) string { return second(`"model": "sleep", "ms": 0, ` + fields) }
	sum := func(fields string) string { return second(`"model": "sum.json", "gpus": [-1, -1], ` + fields) }
	for _, test := range [][2]string{
		{"", "config.json:1: unexpected end"},
		{"{\n\n,}", "config.json:3: invalid character"},
		{strings.Repeat("[", 100_000), "max depth"},
		{strings.Repeat(" ", 2<<20), "may hold 1 MiB"},
		{`[]`, "a config is an object"},
		{`{}`, "pipeline: it needs at least one stage"},
		{`{"pipeline": [3]}`, "pipeline[0]: must be an object"},
		{top(`"queue_size": 0`), "queue_size: must be at least 1"},
		{top(`"queue_size": 1.5`), "queue_size: must be a whole number"},
		{top(`"queue_size": 99999999`), "queue_size: must be from 1 to"},
		{top(`"queuesize": 1`), "queuesize: there is no such field (did you mean queue_size?)"},
		{top(`"slots": -1`), "slots: must be from 1 to"},
		{top(`"slots": 1, "slots": 2`), "slots: it is given twice"},
		{top(`"requests": 0`), "requests: must be at least 1"},
		{top(`"mean_interval_ms": -1`), "mean_interval_ms: must be from 0"},
		{top(`"mean_interval_ms": 1e300`), "mean_interval_ms: must be from 0"},
		{second(`"gpus": [0]`), "pipeline[1].model: name a model"},
		{second(`"model": "slep", "gpus": [0]`),
			`pipeline[1].model: "slep" is neither a graph file nor a model; the models are copy and sleep`},
		{second(`"model": "config.json", "gpus": [0]`), "pipeline[1].model: "},
		{second(`"model": "sleep", "gpus": [0]`), "pipeline[1].model: ms: sleep needs"},
		{second(`"model": "sleep", "gpus": [0], "ms": "1"`), "pipeline[1].model: ms: must be a number"},
		{second(`"model": "copy", "gpus": [0], "ms": 1`), `pipeline[1].model: unknown field "ms"`},
		{`{"pipeline": [{"model": "copy", "gpus": [0]}]}`, "pipeline[0].model: copy needs a stage before it"},
		{sleep(`"gpus": []`), "pipeline[1].gpus: list a GPU"},
		{sleep(`"gpus": [null]`), "pipeline[1].gpus: must be a list in which each is a whole number"},
		{sleep(`"gpus": [0, -2]`), "pipeline[1].gpus[1]: -2 is neither"},
		{sleep(`"gpus": [` + strings.Repeat("0,", 5000) + `0]`), "pipeline[1].gpus: a pipeline may have 4096 replicas"},
		{sleep(`"gpus": [0], "output": [[4]]`), "pipeline[1].output[0]: must be an object"},
		{sleep(`"gpus": [0], "output": [{}]`), "pipeline[1].output[0].shape: every dimension"},
		{sleep(`"gpus": [0], "output": [{"shape": [0]}]`), "pipeline[1].output[0].shape: every dimension"},
		{sleep(`"gpus": [0], "output": [{"shape": [4294967296, 4294967296]}]`),
			"pipeline[1].output[0].shape: a slot may hold"},
		{sleep(`"gpus": [0], "output": [{"shape": [1], "dtype": "real"}]`), "pipeline[1].output[0].dtype: "},
		{strings.Replace(top(`"slots": 1000`), "[4]", "[100000000]", 1), "slots: they would take 372 GiB"},
		{strings.Replace(top(`"per_gpu_queues": true`), "[-1]", "[0]", 1), "pipeline[1].gpus: with a queue per GPU"},
		{second(`"model": "sum.json", "gpus": [1, 0]`), "pipeline[1].gpus: a graph runs rank i on GPU i"},
		{second(`"model": "racy.json", "gpus": [-1]`), "pipeline[1].gpus: cannot run a graph of 2 ranks on 1"},
		{second(`"model": "sum.json", "gpus": [-1, -1, -1], "feed": ["x"]`),
			"pipeline[1].feed[0]: the first dimension of [4] does not divide"},
		{sum(`"feed": ["x", "y"]`), "pipeline[1].feed: it names 2 nodes"},
		{sum(`"feed": ["z"]`), `pipeline[1].feed[0]: rank 0 has 0 nodes called "z"`},
		{sum(`"feed": ["sum"]`), `pipeline[1].feed[0]: "sum" communicates`},
		{sum(`"fetch": ["sum"]`), "pipeline[1].fetch: it names 1 node"},
	} {
		c, err := Load(save(t, test[0]), nil)
		if err == nil {
			if len(c.Stages) > 0 {
				c.Stages[0].Setup = func(context.Context, int) (func() error, error) {
					t.Errorf("%.200s: a stage started", test[0])
					return nil, errBoom
				}
			}
			_, err = Run(t.Context(), c)
		}
		if !strings.Contains(fmt.Sprint(err), test[1]) {
			t.Errorf("%.200s\n got %v\nwant %s", test[0], err, test[1])
		}
	}
	noModel := Config{Requests: 1, Stages: []Stage{{}}}
	if _, err := Run(t.Context(), noModel); !strings.HasPrefix(fmt.Sprint(err), "pipeline[0].model: ") {
		t.Errorf("an empty stage: %v", err)
	}
}

func TestOwnModelInAnyEncoding(t *testing.T) {
	const config = "{\"video_path_iterator\": \"videos.Iterator\",\r\n" +
		`"pipeline": [{"model": "models.Loader", "gpus": [0, 0], "name": "décodeur", "clips": 3}]}`
	var packed bytes.Buffer
	z := gzip.NewWriter(&packed)
	fmt.Fprint(z, config)
	z.Close()
	wide, _ := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\ufeff"+config)))
	for _, content := range []string{config, "\ufeff" + config, packed.String(), string(wide)} {
		var p struct{ Clips int }
		c, err := Load(save(t, content),
			map[string]Model{"models.Loader": func(s *Stage, _ []Spec, params func(any) error) error {
				s.Do = nothing
				return params(&p)
			}})
		if err != nil || p.Clips != 3 || c.Stages[0].Name != "décodeur" || c.Requests != 2000 ||
			c.MeanInterval != 100*time.Millisecond {
			t.Errorf("%q: %+v, %v", content, c, err)
		}
	}
}

func TestSleep(t *testing.T) {
	c := load(t, `{"requests": 3, "mean_interval_ms": 0, "pipeline": [{"model": "sleep", "gpus": [-1], "ms": 2.5}]}`)
	if r, err := Run(t.Context(), c); err != nil || r.Stages[0].Service.Mean < 2500*time.Microsecond {
		t.Errorf("%v\n%v", err, r)
	}
	c = load(t, `{"mean_interval_ms": 3600000, "pipeline": [{"model": "sleep", "gpus": [-1], "ms": 3600000}]}`)
	ctx, cancel := context.WithCancel(t.Context())
	sleep := c.Stages[0].Do
	c.Stages[0].Do = func(ctx context.Context, call *Call) error {
		time.AfterFunc(time.Millisecond, cancel)
		return sleep(ctx, call)
	}
	if r, _ := audited(ctx, t, c); r.Sent != 1 || r.Abandoned != 1 {
		t.Error(r)
	}
}
