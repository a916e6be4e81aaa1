// Package pages advises the kernel on how to back large buffers.
package pages
