package report

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
)

// Evidence returns a cause's fields as JSON would hold them: by their names in
// snake case, or by their `evidence` tags, and without those that are empty.
func Evidence(c finding.Cause) map[string]any {
	fields := map[string]any{}
	if v := reflect.ValueOf(c); v.Kind() == reflect.Struct {
		addFields(fields, v)
	}
	return fields
}

var wordBreak = regexp.MustCompile(`([a-z])([A-Z])`)

func addFields(fields map[string]any, v reflect.Value) {
	for field, value := range v.Fields() {
		name := field.Tag.Get("evidence")
		switch {
		case name == "-" || !field.IsExported():
		case field.Anonymous && value.Kind() == reflect.Struct:
			addFields(fields, value)
		case field.Anonymous && value.Kind() == reflect.Interface: // a cause that another wraps
			maps.Copy(fields, Evidence(value.Interface().(finding.Cause)))
		case !value.IsZero() || value.CanInt(): // rank 0 is a rank
			fields[cmp.Or(name, strings.ToLower(wordBreak.ReplaceAllString(field.Name, "${1}_$2")))] = plain(value)
		}
	}
}

func plain(v reflect.Value) any {
	switch value := v.Interface().(type) {
	case graph.Kind, graph.Pos, error:
		return fmt.Sprint(value)
	}
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface:
		return plain(v.Elem())
	case reflect.Struct:
		fields := map[string]any{}
		addFields(fields, v)
		return fields
	case reflect.Slice, reflect.Array:
		if kind := v.Type().Elem().Kind(); kind != reflect.Struct && kind != reflect.Interface {
			break
		}
		items := make([]any, v.Len())
		for i := range items {
			items[i] = plain(v.Index(i))
		}
		return items
	}
	return v.Interface()
}
