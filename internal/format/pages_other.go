//go:build !linux

package format

// UseHugePages does nothing here.
func UseHugePages[T any]([]T) {}
