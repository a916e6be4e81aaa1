//go:build cgo && linux

// Package dl opens shared libraries at run time.
package dl

/*
#cgo LDFLAGS: -ldl
#include <dlfcn.h>
#include <stdlib.h>
*/
import "C"

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"unsafe"
)

// A Library is open for the life of the process: these libraries start threads,
// which would not survive an unload.
type Library struct {
	Name   string
	handle unsafe.Pointer
}

// Open loads the library that the environment variable names or, if it is not
// set, the first of the defaults that the system's search finds. With global,
// libraries loaded later can use its symbols.
func Open(variable string, global bool, defaults ...string) (*Library, error) {
	if name := os.Getenv(variable); name != "" {
		lib, err := open(name, global)
		if err != nil {
			return nil, fmt.Errorf("cannot load %s=%s: %w", variable, name, err)
		}
		return lib, nil
	}
	var causes []string
	for _, name := range defaults {
		lib, err := open(name, global)
		if err == nil {
			return lib, nil
		}
		causes = append(causes, err.Error())
	}
	return nil, fmt.Errorf("%s (%s can give its path)", strings.Join(causes, "; "), variable)
}

func open(name string, global bool) (*Library, error) {
	runtime.LockOSThread() // dlerror is per thread
	defer runtime.UnlockOSThread()
	cname := C.CString(name)
	defer C.free(unsafe.Pointer(cname))
	flags := C.int(C.RTLD_NOW)
	if global {
		flags |= C.RTLD_GLOBAL
	}
	handle := C.dlopen(cname, flags)
	if handle == nil {
		return nil, errors.New(C.GoString(C.dlerror()))
	}
	return &Library{name, handle}, nil
}

// Symbol returns a symbol's address, or nil.
func (l *Library) Symbol(name string) unsafe.Pointer {
	cname := C.CString(name)
	defer C.free(unsafe.Pointer(cname))
	return C.dlsym(l.handle, cname)
}

// Bind fills table, a C struct of pointers, with the addresses of the symbols,
// whose names are separated by spaces.
func (l *Library) Bind(table unsafe.Pointer, names string) error {
	list := strings.Fields(names)
	slots := unsafe.Slice((*unsafe.Pointer)(table), len(list))
	for i, name := range list {
		slots[i] = l.Symbol(name)
		if slots[i] == nil {
			return fmt.Errorf("%s has no symbol %s", l.Name, name)
		}
	}
	return nil
}
