package surface

import (
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"regexp"
	"strings"
	"testing"
)

func TestGoAPI(t *testing.T) {
	args, exports := []string{"list", "-export", "-deps", "-f", "{{.ImportPath}}={{.Export}}"}, map[string]string{}
	for _, name := range public {
		args = append(args, "./"+name)
	}
	for _, line := range lines(output(t, "go", args...)) {
		path, file, _ := strings.Cut(line, "=")
		exports[path] = file
	}
	compiled := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) {
		return os.Open(exports[path])
	})
	var made []string
	for _, name := range public {
		pkg, err := compiled.Import(module + "/" + name)
		if err != nil {
			t.Fatal(err)
		}
		for _, id := range pkg.Scope().Names() {
			if object := pkg.Scope().Lookup(id); object.Exported() {
				for _, promise := range describe(object) {
					made = append(made, name+"."+id+promise)
				}
			}
		}
	}
	for _, promise := range made {
		if regexp.MustCompile(`\binternal/`).MatchString(promise) {
			t.Errorf("an internal type shows: %s", promise)
		}
	}
	hold(t, "go.txt", made)
}

// describe lists what a program may rely on in a declaration.
func describe(object types.Object) (promises []string) {
	switch object := object.(type) {
	case *types.Const:
		return []string{" const " + spell(object.Type())}
	case *types.TypeName:
	default:
		return []string{" " + spell(object.Type())}
	}
	switch under := object.Type().Underlying().(type) {
	case *types.Struct:
		promises = append(promises, " struct")
		for field := range under.Fields() {
			if field.Exported() {
				promises = append(promises, "."+field.Name()+" "+spell(field.Type()))
			}
		}
	case *types.Interface:
		for method := range under.Methods() {
			promises = append(promises, "."+method.Name()+" "+spell(method.Type()))
		}
		if !under.IsMethodSet() {
			promises = append(promises, " type "+spell(under))
		}
	default:
		promises = append(promises, " type "+spell(under))
	}
	for method := range types.NewMethodSet(types.NewPointer(object.Type())).Methods() {
		if method.Obj().Exported() {
			promises = append(promises, "."+method.Obj().Name()+" "+spell(method.Type()))
		}
	}
	return promises
}

// spell writes a type without the names of a function's parameters, which may change.
func spell(t types.Type) string {
	if f, ok := t.(*types.Signature); ok && f.TypeParams() == nil {
		unnamed := func(tuple *types.Tuple) *types.Tuple {
			var vars []*types.Var
			for v := range tuple.Variables() {
				vars = append(vars, types.NewParam(token.NoPos, nil, "", v.Type()))
			}
			return types.NewTuple(vars...)
		}
		t = types.NewSignatureType(nil, nil, nil, unnamed(f.Params()), unnamed(f.Results()), f.Variadic())
	}
	return types.TypeString(t, func(p *types.Package) string { return strings.TrimPrefix(p.Path(), module+"/") })
}
