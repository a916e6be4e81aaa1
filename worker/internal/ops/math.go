package ops

import (
	"context"

	"github.com/lockstep-sched/lockstep/tensor"
	"github.com/lockstep-sched/lockstep/worker/internal/wire"
)

// numeric holds the loops for each type. Their callers check the shapes.
var numeric = map[tensor.DType]interface {
	combine(op byte, out, a, b *tensor.Tensor)
	transpose(out, a *tensor.Tensor)
	multiply(ctx context.Context, out, a, b *tensor.Tensor) error
}{
	tensor.Float32: loops[float32]{}, tensor.Float64: loops[float64]{},
	tensor.Int32: loops[int32]{}, tensor.Int64: loops[int64]{},
}

type loops[T float32 | float64 | int32 | int64] struct{}

// broadcast joins two shapes by NumPy's rule.
func broadcast(a, b tensor.Shape) (tensor.Shape, bool) {
	if len(a) < len(b) {
		a, b = b, a
	}
	shape := append(tensor.Shape{}, a...)
	for i, size := range b {
		if d := &shape[len(a)-len(b)+i]; *d == 1 {
			*d = size
		} else if size != 1 && size != *d {
			return nil, false
		}
	}
	return shape, true
}

// locate returns the element of a shape that element i of its broadcast reads.
func locate(i int, shape, broadcast tensor.Shape) (at int) {
	stride := 1
	for d := 1; d <= len(shape); d++ {
		size, own := int(broadcast[len(broadcast)-d]), int(shape[len(shape)-d])
		at += i % size % own * stride
		i, stride = i/size, stride*own
	}
	return at
}

// combine works in runs along which each operand is either consecutive or constant.
func (loops[T]) combine(op byte, out, a, b *tensor.Tensor) {
	z, x, y, shape := elements[T](out), elements[T](a), elements[T](b), out.Shape()
	run, dx, dy := len(z), min(len(x)-1, 1), min(len(y)-1, 1)
	if len(x) != len(z) && len(x) != 1 || len(y) != len(z) && len(y) != 1 {
		step := func(s tensor.Shape) int {
			if len(s) == 0 || s[len(s)-1] == 1 {
				return 0
			}
			return 1
		}
		run, dx, dy = int(shape[len(shape)-1]), step(a.Shape()), step(b.Shape())
	}
	for at := 0; at < len(z); at += run {
		z, x, y := z[at:at+run], x[locate(at, a.Shape(), shape):], y[locate(at, b.Shape(), shape):]
		switch op {
		case '+':
			for i := range z {
				z[i] = x[i*dx] + y[i*dy]
			}
		case '-':
			for i := range z {
				z[i] = x[i*dx] - y[i*dy]
			}
		case '*':
			for i := range z {
				z[i] = x[i*dx] * y[i*dy]
			}
		case '/':
			for i := range z {
				z[i] = x[i*dx] / y[i*dy]
			}
		}
	}
}

func (loops[T]) transpose(out, a *tensor.Tensor) {
	z, rows, columns := elements[T](out), int(a.Shape()[0]), int(a.Shape()[1])
	for i, x := range elements[T](a) {
		z[i%columns*rows+i/columns] = x
	}
}

func (loops[T]) multiply(ctx context.Context, out, a, b *tensor.Tensor) error {
	z, x, y := elements[T](out), elements[T](a), elements[T](b)
	inner, columns := int(b.Shape()[0]), int(b.Shape()[1])
	for ; len(z) > 0; z, x = z[columns:], x[inner:] {
		if ctx.Err() != nil {
			return wire.Cause(ctx)
		}
		for k, factor := range x[:inner] {
			row := z[:columns]
			for j, term := range y[k*columns:][:columns] {
				row[j] += factor * term
			}
		}
	}
	return nil
}
