//go:build !cgo || !linux

package standin

const loadable = false
