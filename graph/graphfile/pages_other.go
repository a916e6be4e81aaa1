//go:build !linux

package graphfile

func useHugePages([]byte) {}
