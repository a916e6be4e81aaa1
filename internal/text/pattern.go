package text

import (
	"regexp"
	"sync"
)

// Pattern compiles a regular expression at its first use. To compile them all at once
// would add half to the time that every command takes to start.
func Pattern(expression string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expression) })
}
