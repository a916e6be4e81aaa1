package kvstore

import (
	"bytes"
	"encoding/binary"
	"errors"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/lockstep-sched/lockstep/tensor"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func ok(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func matrix(rows, width int, elem func() float64) (*tensor.Tensor, [][]float64) {
	plain := make([][]float64, rows)
	for i := range plain {
		for range width {
			plain[i] = append(plain[i], elem())
		}
	}
	return must(tensor.FromSlice(tensor.Shape{int64(rows), int64(width)}, slices.Concat(plain...))), plain
}

// A model is one tensor, kept in the plainest way.
type model struct {
	rows    [][]float64
	handler string
}

func (m *model) push(ids []int64, rows, state [][]float64) {
	sums := map[int64][]float64{}
	for i, id := range ids {
		if sums[id] == nil {
			sums[id] = make([]float64, len(rows[i]))
		}
		for j, g := range rows[i] {
			sums[id][j] += g
			switch m.handler {
			case "":
				m.rows[id][j] = g
			case "add":
				m.rows[id][j] += g
			case "sgd":
				m.rows[id][j] -= g / 4
			}
		}
	}
	for id, sum := range sums {
		for j := 0; j < len(sum) && m.handler == "adagrad"; j++ {
			state[id][j] += sum[j] * sum[j]
			m.rows[id][j] -= sum[j] / 2 / (math.Sqrt(state[id][j]) + 1e-8)
		}
	}
}

func TestAgainstModel(t *testing.T) {
	for seed := range uint64(40) {
		rng := rand.New(rand.NewPCG(seed, 0))
		elem := func() float64 { return float64(rng.IntN(17) - 8) }
		height, width, batch, steps := 1+rng.IntN(6), rng.IntN(4), 8, 150
		if seed == 0 {
			height, width, batch, steps = 20, 256, 700, 40 // enough to use several threads
		}
		s, models := New(), map[string]*model{}
		for step := range steps {
			name := string(rune('a' + rng.IntN(2)))
			m := models[name]
			ids := make([]int64, rng.IntN(batch))
			for i := range ids {
				ids[i] = rng.Int64N(int64(height))
			}
			var err error
			valid := m != nil
			switch op := rng.IntN(12); {
			case op == 0 || step < 3:
				data, plain := matrix(height, width, elem)
				err, valid = s.Add(name, data, nil), true
				if m == nil {
					models[name] = &model{}
				}
				models[name].rows = plain
			case op == 1 && seed > 0:
				err = s.Delete(name)
				delete(models, name)
			case op < 4:
				kind := []string{"", "add", "sgd", "adagrad"}[rng.IntN(4)]
				handlers := map[string]PushHandler{
					"add": Accumulate, "sgd": SGD(0.25), "adagrad": Adagrad(name+"/state", 0.5, 1e-8),
				}
				err = s.SetPushHandler(name, handlers[kind])
				if valid {
					m.handler = kind
				}
			case op == 4:
				rows, _ := matrix(len(ids)+1, width, elem)
				err, valid = s.Push(name, append(ids, []int64{-1, int64(height)}[step%2]), rows), false
			case op == 5:
				rows, _ := matrix(len(ids)+step%2, width+1-step%2, elem)
				err, valid = s.Push(name, ids, rows), false
			case op == 6:
				rows := must(tensor.New(tensor.Int64, tensor.Shape{int64(len(ids)), int64(width)}))
				err, valid = s.Push(name, ids, rows), false
			case op == 7:
				var file bytes.Buffer
				ok(t, s.encode(&file))
				err, valid = s.decode(&file, int64(file.Len())), true
			default:
				rows, plain := matrix(len(ids), width, elem)
				err = s.Push(name, ids, rows)
				if !valid {
					break
				}
				state := models[name+"/state"]
				if state == nil {
					_, zeros := matrix(height, width, func() float64 { return 0 })
					state = (&model{rows: zeros})
					if m.handler == "adagrad" {
						models[name+"/state"] = state
					}
				}
				m.push(ids, plain, state.rows)
			}
			if valid != (err == nil) || !slices.Equal(s.Names(), slices.Sorted(maps.Keys(models))) {
				t.Fatalf("seed %d step %d: valid %v, error %v, names %v", seed, step, valid, err, s.Names())
			}
			for id := range height {
				ids = append(ids, int64(id))
			}
			for name, m := range models {
				got := must(tensor.View[float64](must(s.Pull(name, ids))))
				for i, id := range ids {
					if !slices.Equal(got[i*width:][:width], m.rows[id]) {
						t.Fatalf("seed %d step %d: row %d of %s differs from the model's", seed, step, id, name)
					}
				}
			}
		}
	}
}

func TestPushesAreAtomic(t *testing.T) {
	s, ids := New(), []int64{0, 1, 2, 3}
	ok(t, s.Init("n", tensor.Int32, tensor.Shape{4}, nil, nil))
	ok(t, s.SetPushHandler("n", Accumulate))
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			ones, out := must(tensor.FromSlice(tensor.Shape{4}, []int32{1, 1, 1, 1})), make([]int32, 4)
			for range 200 {
				err := errors.Join(s.Push("n", ids, ones),
					s.PullInto("n", ids, must(tensor.FromSlice(tensor.Shape{4}, out))))
				if err != nil || slices.Min(out) != slices.Max(out) {
					t.Errorf("saw %v, %v", out, err)
				}
			}
		})
	}
	wg.Wait()
	if got := must(tensor.View[int32](must(s.Pull("n", ids)))); got[0] != 1600 {
		t.Errorf("got %v, want 1600", got)
	}
}

func TestPullHandlerSeesTheStore(t *testing.T) {
	s := New()
	ok(t, s.Init("a", tensor.Int8, tensor.Shape{2}, nil, nil))
	ok(t, s.Add("b", must(tensor.FromSlice(tensor.Shape{2}, []uint8{7, 9})), nil))
	ok(t, s.SetPullHandler("a", func(d Data, _ string, ids []int64) (*tensor.Tensor, error) {
		if d.Add("c", must(d.Tensor("b")), nil) == nil {
			t.Error("a pull handler added a tensor")
		}
		return Gather(d, "b", ids)
	}))
	if got := must(s.Pull("a", []int64{1, 0})).Bytes(); !bytes.Equal(got, []byte{9, 7}) {
		t.Errorf("got %v", got)
	}
	if _, err := s.Pull("c", nil); !errors.Is(err, ErrNotFound) {
		t.Errorf("got %v", err)
	}
}

func TestPolicy(t *testing.T) {
	p := must(NewPolicy("node~user", 2, 0, 3))
	for id, want := range [][2]int64{{0, 0}, {0, 1}, {2, 0}, {2, 1}, {2, 2}} {
		if owner, local, err := p.Locate(int64(id)); err != nil || want != [2]int64{int64(owner), local} {
			t.Errorf("row %d is at %d, %d (%v), want %v", id, owner, local, err, want)
		}
	}
	if _, _, err := p.Locate(5); err == nil {
		t.Error("located a row past the end")
	}
	s, loaded, path := New(), New(), filepath.Join(t.TempDir(), "m.safetensors")
	ok(t, s.Init("a", tensor.BFloat16, tensor.Shape{5, 2}, p, nil))
	if s.Init("b", tensor.Int8, tensor.Shape{4}, p, nil) == nil ||
		s.Init("b", tensor.Int8, tensor.Shape{5}, must(NewPolicy("node~user", 5)), nil) == nil {
		t.Error("accepted a policy that does not fit")
	}
	ok(t, s.Save(path))
	ok(t, s.Init("z", "complex128", tensor.Shape{1}, nil, nil))
	if s.Save(path) == nil {
		t.Error("saved a type that the format lacks")
	}
	ok(t, loaded.Load(path))
	if got := must(loaded.Meta("a")).Policy; got != loaded.Policies()[p.Name()] ||
		!slices.Equal(got.Sizes(), p.Sizes()) {
		t.Errorf("loaded the policy %v", got)
	}
}

func TestSlipsGiveNoWrongRows(t *testing.T) {
	column := func(values ...float32) *tensor.Tensor {
		return must(tensor.FromSlice(tensor.Shape{int64(len(values))}, values))
	}
	refused := func(err error, want string) {
		t.Helper()
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	holds := func(s *Store, name string, want ...float32) {
		t.Helper()
		if got := must(tensor.View[float32](must(s.Pull(name, []int64{0, 1})))); !slices.Equal(got, want) {
			t.Errorf("%s holds %v, want %v", name, got, want)
		}
	}
	s, a, swapped := New(), column(1, 2), []int64{1, 0}
	ok(t, errors.Join(s.Add("a", a, nil), s.Add("b", column(3, 4), nil)))

	ok(t, s.Push("a", swapped, a))
	refused(s.PullInto("a", swapped, a), "over the tensor itself")
	holds(s, "a", 2, 1)

	ok(t, errors.Join(s.SetPushHandler("a", Adagrad("state", 0, 1)), s.Push("a", swapped, column(1, 1))))
	for state, want := range map[string]string{"state": `already that of "a"`, "a": "it is a variable"} {
		ok(t, s.SetPushHandler("b", Adagrad(state, 1, 1)))
		refused(s.Push("b", swapped, column(1, 1)), want)
	}
	holds(s, "a", 2, 1)
	holds(s, "state", 1, 1)

	// A checkpoint that is only passed on still remembers the optimizer.
	path := filepath.Join(t.TempDir(), "m.safetensors")
	for range 2 {
		ok(t, s.Save(path))
		s = New()
		ok(t, s.Load(path))
		refused(s.Push("a", swapped, column(5, 5)), "SetPushHandler")
	}
	ok(t, errors.Join(s.SetPushHandler("a", SGD(1)), s.SetPushHandler("b", nil)))
	ok(t, errors.Join(s.Push("a", swapped, column(1, 1)), s.Push("b", swapped, column(1, 1))))
	holds(s, "a", 1, 0)
	holds(s, "b", 1, 1)
}

func file(header, data string) []byte {
	return append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header+data...)
}

const goodHeader = `{"a":{"dtype":"I16","shape":[2],"data_offsets":[0,4]},` +
	`"b":{"dtype":"U8","shape":[],"data_offsets":[4,5]}}       `

func TestFileFormat(t *testing.T) {
	s := New()
	ok(t, s.Add("a", must(tensor.FromSlice(tensor.Shape{2}, []int16{1, -2})), nil))
	ok(t, s.Add("b", must(tensor.FromSlice(tensor.Shape{}, []uint8{3})), nil))
	var got bytes.Buffer
	ok(t, s.encode(&got))
	if !bytes.Equal(got.Bytes(), file(goodHeader, "\x01\x00\xfe\xff\x03")) {
		t.Errorf("wrote %q", got.Bytes())
	}
	edit := func(old, with string) []byte { return file(strings.Replace(goodHeader, old, with, 1), "12345") }
	for want, data := range map[string][]byte{
		"no header":          nil,
		"not a safetensors":  []byte("PK\x03\x04 a zip file"),
		"JSON object":        file("null", ""),
		`"b": the file is c`: file(goodHeader, "1234"),
		"1 bytes follow":     file(goodHeader, "123456"),
		"overlap":            edit("[4,5]", "[3,4]"),
		"unsupported type":   edit("U8", "U3"),
		"does not take":      edit("[2]", "[4611686018427387904,4]"),
		"in UTF-8":           edit(`"b"`, "\"\xe2\""),
		"a name must":        edit(`"b"`, `""`),
	} {
		s, path := New(), filepath.Join(t.TempDir(), "bad")
		ok(t, os.WriteFile(path, data, 0o600))
		if err := s.Load(path); err == nil || !strings.Contains(err.Error(), want) || len(s.Names()) > 0 {
			t.Errorf("got %v and %v, want %q and no tensor", err, s.Names(), want)
		}
	}
}

func FuzzLoad(f *testing.F) {
	f.Add(goodHeader, "12345")
	f.Add(`{"__metadata__":{"lockstep.policies":"{\"p\":{\"sizes\":[1],\"tensors\":[\"a\"]}}"},`+
		`"a":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}}`, "1")
	f.Fuzz(func(t *testing.T, header, data string) {
		s, again, in := New(), New(), file(header, data)
		if s.decode(bytes.NewReader(in), int64(len(in))) != nil {
			if len(s.Names()) > 0 {
				t.Fatal("a refused file left tensors behind")
			}
			return
		}
		var first, second bytes.Buffer
		ok(t, s.encode(&first))
		ok(t, again.decode(bytes.NewReader(first.Bytes()), int64(first.Len())))
		ok(t, again.encode(&second))
		if !bytes.Equal(first.Bytes(), second.Bytes()) {
			t.Fatal("a round trip changed the file")
		}
	})
}
