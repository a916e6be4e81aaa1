//go:build !linux

package pages

// UseHuge does nothing here.
func UseHuge[T any]([]T) {}
