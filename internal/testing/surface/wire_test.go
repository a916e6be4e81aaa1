package surface

import (
	"reflect"
	"testing"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/job/agree"
)

// Summaries are stored as gob, which matches fields by name and drops those that
// it does not know. So a renamed field would go missing from an old summary without
// an error, and a plan could be proved on less than the graph.
func TestSummariesKeepTheirFields(t *testing.T) {
	hold(t, "wire.txt", wireFields(nil, "summary ", reflect.TypeFor[agree.Summary]()))
}

// A summary holds these constants as numbers, so a new one goes at the end of its list.
func TestSummariesKeepTheirNumbers(t *testing.T) {
	countFromZero(t, graph.Compute, graph.AllReduce, graph.AllGather, graph.ReduceScatter, graph.AllToAll,
		graph.Barrier, graph.Broadcast, graph.Reduce, graph.Gather, graph.Scatter, graph.Permute, graph.Send,
		graph.Recv)
	countFromZero(t, graph.Data, graph.Control, graph.Recorded, graph.Weak)
	countFromZero(t, graph.Call, graph.Cond, graph.Branch, graph.Loop)
	countFromZero(t, graph.Assumption, graph.Warning, graph.Doubt, graph.Mismatch, graph.Deadlock,
		graph.Extent, graph.Remark, graph.Race)
}

func countFromZero[T ~uint8](t *testing.T, constants ...T) {
	t.Helper()
	for stored, now := range constants {
		if int(now) != stored {
			t.Errorf("the %T that summaries hold as %d is now %d", now, stored, now)
		}
	}
}

// wireFields appends the path and kind of each value in a type.
func wireFields(made []string, path string, t reflect.Type) []string {
	switch t.Kind() {
	case reflect.Pointer:
		return wireFields(made, path, t.Elem())
	case reflect.Slice, reflect.Array:
		return wireFields(made, path+"[]", t.Elem())
	case reflect.Map:
		return wireFields(made, path+"["+t.Key().Kind().String()+"]", t.Elem())
	case reflect.Struct:
		for field := range t.Fields() {
			made = wireFields(made, path+"."+field.Name, field.Type)
		}
		return made
	}
	return append(made, path+" "+t.Kind().String())
}
