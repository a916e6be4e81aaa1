package joblog

import (
	"regexp"
	"sync"
)

// lazily compiles a pattern at its first use. Compiling all of this package's would add
// a quarter to the time that every command takes to start.
func lazily(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}
