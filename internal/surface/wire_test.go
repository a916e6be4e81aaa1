package surface

import (
	"reflect"
	"testing"

	"github.com/lockstep-sched/lockstep/internal/agree"
)

// Summaries and answers travel as gob, which matches fields by name and drops
// those that it does not know. So a renamed field would go missing between two
// builds without an error, and a plan could be proved on less than the graph.
// A new field that bears on a verdict needs a new version in package meet.
func TestAgreementFields(t *testing.T) {
	made := wireFields(nil, "summary ", reflect.TypeFor[agree.Summary]())
	hold(t, "wire.txt", wireFields(made, "answer ", reflect.TypeFor[agree.Answer]()))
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
